#include "lib/distributed/kvstore/local_store.h"

#include <utility>

#include "lib/base/core/stopwatch.h"
#include "lib/distributed/kvstore/meeting.h"

namespace trainctl {
namespace {

class LocalStore final : public Store {
 public:
  LocalStore(std::unique_ptr<OuterOptimizer> outer, std::unique_ptr<Store> inner, const StoreSite& site,
             LocalSteps steps, const Group& group, Sums sums)
      : outer_(std::move(outer)),
        inner_(std::move(inner)),
        steps_(std::move(steps)),
        transport_(group.transport()),
        meeting_(group),
        track_(site.track),
        buckets_(static_cast<int>(site.buckets.size())),
        sums_(sums) {}

  Sums sums() const override { return sums_; }
  void begin_epoch() override { outer_->go_on(); }

  void begin_step(const StepInfo& step) override {
    step_ = step;
    pushed_ = pulled_ = 0;
    outer_->enter_round();
  }

  void push(int bucket) override { pushed_ = bucket + 1; }

  std::optional<int> pull(bool /*wait*/) override {
    return sums_ == Sums::pulled && pulled_ < pushed_ ? std::optional(pulled_++) : std::nullopt;
  }

  // A request to stop waits for the exchange that is under way, so that no save has to hold one.
  bool finish_step() override {
    // This throws if another rank has failed, long before the round would end.
    transport_.receive(Channel::failure, kAnyRank, false);
    if (exchanged_) advance_exchange();
    const Round round = steps_.round_at(step_.number);
    if (step_.number == round.last) {
      start_exchange(round);
    } else if (!exchanged_ && !last_step_ &&
               (step_.request_stop || step_.number % steps_.steps_per_epoch == 0)) {
      go_to_meeting(step_.number);
      hear_meeting(true);
    }
    return last_step_ == step_.number;
  }

  void check() const override { inner_->check(); }
  void abandon(const std::exception& cause) noexcept override { inner_->abandon(cause); }
  double seconds_waited() const override { return inner_->seconds_waited() + meeting_seconds_; }

  StoreReport end_epoch() override {
    StoreReport report = inner_->end_epoch();
    const Traffic of_meetings = meeting_.take_traffic();
    report.wait_seconds += std::exchange(meeting_seconds_, 0);
    report.traffic.pushed += of_meetings.pushed;
    report.traffic.pulled += of_meetings.pulled;
    last_step_.reset();
    outer_->pause();
    return report;
  }

  void declare(State& state) override {
    inner_->declare(state);
    outer_->declare(state);
  }

 private:
  void go_to_meeting(int64_t could_stop_at) {
    meeting_.go({static_cast<int32_t>(could_stop_at), step_.request_stop ? 1 : 0});
  }

  void hear_meeting(bool wait) {
    const ScopedTimer timer(meeting_seconds_);
    const Span span(wait ? track_ : nullptr, Activity::wait);
    if (const auto all = meeting_.outcome(wait); all && all->stops != 0) last_step_ = all->step;
  }

  /// The pushes do not wait for the meeting, which saves a round trip.
  void start_exchange(const Round& round) {
    exchanged_ = round;
    if (!last_step_) go_to_meeting(steps_.merge_step(round));
    outer_->end_round();
    inner_->begin_step({static_cast<int>(round.number)});
    for (int bucket = 0; bucket < buckets_; ++bucket) inner_->push(bucket);
    advance_exchange();
  }

  /// Sums move the shared weights as they arrive, and reach the replica only at the merge's step. So no
  /// weight depends on when they arrive.
  void advance_exchange() {
    const bool is_due = step_.number == steps_.merge_step(*exchanged_);
    // Pulling may wait for a worker that went to the meeting early, and is itself waiting for the outcome.
    if (meeting_.is_open()) hear_meeting(is_due);
    if (meeting_.is_open()) return;
    while (const std::optional<int> bucket = inner_->pull(is_due)) {
      const Span span(track_, Activity::update, *bucket);
      outer_->update(*bucket);
    }
    if (!is_due) return;
    if (inner_->finish_step()) last_step_ = step_.number;  // A server has asked to stop.
    outer_->merge(step_.number > exchanged_->last);
    exchanged_.reset();
  }

  std::unique_ptr<OuterOptimizer> outer_;  // It outlives inner_, which works on its Memory.
  std::unique_ptr<Store> inner_;
  LocalSteps steps_;
  Transport& transport_;
  Meeting meeting_;
  Track* track_;
  int buckets_;
  Sums sums_;
  StepInfo step_;
  int pushed_ = 0;
  int pulled_ = 0;
  std::optional<Round> exchanged_;  // The round whose exchange is under way.
  std::optional<int> last_step_;    // At which all workers stop.
  double meeting_seconds_ = 0;
};

}  // namespace

std::unique_ptr<Store> make_local_store(std::unique_ptr<OuterOptimizer> outer, std::unique_ptr<Store> inner,
                                        const StoreSite& site, const LocalSteps& steps, const Group& group,
                                        Store::Sums sums) {
  return std::make_unique<LocalStore>(std::move(outer), std::move(inner), site, steps, group, sums);
}

}  // namespace trainctl
