#include "lib/optim/schedule.h"

#include "lib/core/shape.h"

namespace trainctl {

double Schedule::rate(int epoch) const {
  double rate = base_rate;
  for (const int last_epoch : step_epochs) rate *= epoch > last_epoch ? factor : 1;
  return rate;
}

std::vector<int> default_step_epochs(int epochs) { return {ceil_div(epochs, 2), ceil_div(3 * epochs, 4)}; }

}  // namespace trainctl
