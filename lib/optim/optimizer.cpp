#include "lib/optim/optimizer.h"

#include <cmath>

#include "lib/core/error.h"

namespace trainctl {
namespace {

double adam_correction(int step) {
  return std::sqrt(1 - std::pow(kAdamBeta2, step)) / (1 - std::pow(kAdamBeta1, step));
}

constexpr std::array kOptimizers{
    OptimizerType{"sgd", 1, 0.1, 0.003},
    OptimizerType{"nag", 1, 0.1, 0.003},
    OptimizerType{"signum", 1, 1e-3, 1e-4, true},
    OptimizerType{"adam", 2, 1e-3, 3e-4, true, adam_correction},
    OptimizerType{"adamw", 2, 1e-3, 3e-4, true, nullptr, true, 0.01},
};

}  // namespace

const OptimizerType& type_of(OptimizerKind kind) { return kOptimizers.at(static_cast<size_t>(kind)); }

std::vector<std::string> optimizer_names() {
  std::vector<std::string> names;
  for (const OptimizerType& type : kOptimizers) names.emplace_back(type.name);
  return names;
}

OptimizerState::OptimizerState(Memory& memory, const UpdateRule& rule)
    : memory_(memory), type_(type_of(rule.kind)), momentum_(rule.momentum) {
  memory.allocate(Space::optimizer, type_.moments * memory.size(Space::weights));
  memory.allocate(Space::control, sizeof(StepControl) + sizeof(int32_t));
  bad_step_ = memory.make_readback(bad_step_view());
  bad_step_->start();
}

void OptimizerState::begin_step(int step, double rate) const {
  if (type_.correction != nullptr) rate *= type_.correction(step);
  const auto unbias = [&](double beta) { return static_cast<float>(1 / (1 - std::pow(beta, step))); };
  memory_.upload(control_view(), bytes_of_value(StepControl{static_cast<float>(rate), step, unbias(momentum_),
                                                            unbias(kAdamBeta2)}));
}

int OptimizerState::first_bad_step(Reading reading) const {
  if (reading == Reading::exact) return memory_.download<int32_t>(bad_step_view()).front();
  const auto step = load<int32_t>(bad_step_->wait());
  bad_step_->start();
  return step;
}

void OptimizerState::declare(State& state) const {
  std::vector<View> moments(type_.moments,
                            View::dense(Space::optimizer, 0, memory_.whole(Space::weights).shape));
  for (size_t i = 0; i < moments.size(); ++i) moments[i].offset = i * memory_.size(Space::weights);
  declare_views(state, {.name = "optimizer", .rows = type_.moments}, memory_, moments);
}

Optimizer::Optimizer(Memory& memory, const std::vector<Bucket>& buckets, const UpdateRule& rule)
    : OptimizerState(memory, rule) {
  for (const Bucket& bucket : buckets) {
    auto update = update_of<op::Update>(bucket.in(Space::weights), rule);
    update.gradients = bucket.in(Space::gradients);
    update.slices = bucket.slices;
    updates_.emplace_back(std::vector<Op>{ops_.emplace_back(update)}, memory);
  }
}

void fail_diverged(int64_t step, int64_t steps_per_epoch) {
  give_up("training diverged: non-finite gradient in step {} of epoch {}. Lower --lr",
          (step - 1) % steps_per_epoch + 1, (step - 1) / steps_per_epoch + 1);
}

}  // namespace trainctl
