#include "lib/optim/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "lib/core/shape.h"

namespace trainctl {

double Schedule::rate(int64_t step) const {
  const double warmup_steps = warmup_epochs * static_cast<double>(steps_per_epoch);
  double rate = base_rate * (warmup_steps > 0 ? std::min(1.0, static_cast<double>(step) / warmup_steps) : 1);
  if (cosine) {
    const double elapsed = static_cast<double>(step - 1) - warmup_steps;
    const double length = static_cast<double>(epochs * steps_per_epoch) - warmup_steps;
    return elapsed > 0 ? rate * (1 + std::cos(std::numbers::pi * elapsed / length)) / 2 : rate;
  }
  for (const int last_epoch : step_epochs) rate *= step > last_epoch * steps_per_epoch ? factor : 1;
  return rate;
}

std::vector<int> default_step_epochs(int epochs) { return {ceil_div(epochs, 2), ceil_div(3 * epochs, 4)}; }

}  // namespace trainctl
