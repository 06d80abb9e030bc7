#pragma once

#include <cstdint>
#include <vector>

namespace trainctl {

struct Schedule {
  double base_rate = 0.1;
  std::vector<int> step_epochs;  ///< The rate falls after each of these.
  double factor = 0.1;

  /// Epochs count from 1.
  double rate(int epoch) const;
};

/// After half and three quarters of the run, rounded up.
std::vector<int> default_step_epochs(int epochs);

}  // namespace trainctl
