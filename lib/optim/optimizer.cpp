#include "lib/optim/optimizer.h"

#include <cmath>

#include "lib/core/error.h"

namespace trainctl {
namespace {

View control_view() { return View::bytes(Space::control, 0, sizeof(StepControl)); }
View bad_step_view() { return View::bytes(Space::control, sizeof(StepControl), sizeof(int32_t)); }

}  // namespace

Optimizer::Optimizer(Memory& memory, const std::vector<Bucket>& buckets, const UpdateRule& rule)
    : memory_(memory), kind_(rule.kind) {
  const bool has_second_moment = rule.kind == OptimizerKind::adam;
  const size_t slot_bytes = memory.size(Space::weights);
  memory.allocate(Space::optimizer, (has_second_moment ? 2 : 1) * slot_bytes);
  memory.allocate(Space::control, sizeof(StepControl) + sizeof(int32_t));
  for (const Bucket& bucket : buckets) {
    const View first = bucket.in(Space::optimizer);
    const View second =
        has_second_moment ? View::dense(Space::optimizer, first.offset + slot_bytes, first.shape) : View{};
    const op::Update update{bucket.in(Space::weights),
                            bucket.in(Space::gradients),
                            first,
                            second,
                            control_view(),
                            bad_step_view(),
                            rule,
                            bucket.slices};
    updates_.emplace_back(std::vector<Op>{update}, memory);
  }
}

void Optimizer::begin_step(int step, double rate) const {
  if (kind_ == OptimizerKind::adam)
    rate *= std::sqrt(1 - std::pow(kAdamBeta2, step)) / (1 - std::pow(kAdamBeta1, step));
  memory_.upload(control_view(), bytes_of_value(StepControl{static_cast<float>(rate), step}));
}

int Optimizer::first_bad_step() const { return memory_.download<int32_t>(bad_step_view()).front(); }

void fail_diverged(int64_t step, int64_t steps_per_epoch) {
  fail("training diverged: non-finite gradient in step {} of epoch {}. Lower --lr",
       (step - 1) % steps_per_epoch + 1, (step - 1) / steps_per_epoch + 1);
}

}  // namespace trainctl
