#include "lib/engine/optim/outer_optimizer.h"

namespace trainctl {

OuterOptimizer::OuterOptimizer(const Memory& replica, const std::vector<Bucket>& buckets,
                               const LocalSteps& steps, int workers)
    : replica_(replica), memory_(replica.device()) {
  const Bucket all = joined(buckets);
  weights_ = all.in(Space::weights);
  change_ = all.in(Space::gradients);
  for (const View& view : {weights_, change_}) memory_.allocate(view.space, view.offset + view.extent());
  velocity_ = View::floats(Space::outer, 0, all.count);
  if (steps.delay > 0) sent_ = View::floats(Space::outer, all.count, all.count);
  const View control = View::bytes(Space::outer, (sent_ ? 2 : 1) * velocity_.extent(), sizeof(StepControl));
  // Nothing reads it: weights that are not finite show in the next step's gradient, or when they are saved.
  const View bad_step = View::bytes(Space::outer, control.offset + control.extent(), sizeof(int32_t));
  memory_.allocate(Space::outer, bad_step.offset + bad_step.extent());
  memory_.upload(control, bytes_of_value(StepControl{static_cast<float>(steps.rate), 1}));
  subtract_ = Executable({op::Subtract{weights_, change_, change_}}, memory_);
  if (sent_)
    add_progress_ =
        Executable({op::Subtract{sent_, change_, sent_}, op::Subtract{weights_, sent_, change_}}, memory_);
  const UpdateRule rule{OptimizerKind::nag, static_cast<float>(steps.momentum), 0, 0,
                        1.0F / static_cast<float>(workers)};
  for (const Bucket& bucket : buckets) {
    op::Update update{bucket.in(Space::weights),
                      bucket.in(Space::gradients),
                      velocity_.channels(static_cast<int>(bucket.first), static_cast<int>(bucket.count)),
                      {},
                      control,
                      bad_step,
                      rule};
    for (const op::Slice& slice : bucket.slices)
      update.slices.push_back({slice.offset, slice.count, {.decay_factor = 0}});
    updates_.emplace_back(std::vector<Op>{update}, memory_);
  }
}

void OuterOptimizer::pause() const {
  if (!is_in_round_) return;
  memory_.copy(change_, replica_, weights_);
  replica_.copy(weights_, memory_, weights_);
}

void OuterOptimizer::go_on() const {
  memory_.copy(weights_, replica_, weights_);
  if (is_in_round_) replica_.copy(weights_, memory_, change_);
}

void OuterOptimizer::end_round() const {
  memory_.copy(change_, replica_, weights_);
  if (sent_) memory_.copy(sent_, replica_, weights_);
  subtract_.launch();
}

void OuterOptimizer::merge(bool has_progressed) {
  if (has_progressed) {
    memory_.copy(change_, replica_, weights_);
    add_progress_.launch();
  }
  replica_.copy(weights_, memory_, has_progressed ? change_ : weights_);
  is_in_round_ = has_progressed;
}

void OuterOptimizer::declare(State& state) {
  using enum StateKey::Sharing;
  constexpr auto kLayout = StateKey::Layout::as_buckets;
  declare_views(state, {"outer_velocity", replicated, kLayout}, memory_, {velocity_});
  declare_views(state, {"own_weights", averaged, kLayout}, memory_, {change_});
  StateBuffer& own = state.back();
  own.save = [this, save = own.save] { return is_in_round_ ? save() : std::vector<float>{}; };
  own.restore = [this, restore = own.restore](const std::vector<float>& values) {
    restore(values);
    is_in_round_ = true;
  };
}

}  // namespace trainctl
