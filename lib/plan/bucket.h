#pragma once

#include <vector>

#include "lib/backend/ops.h"

namespace trainctl {

/// A range of the flat weights and gradients that is communicated and updated as one.
struct Bucket {
  int64_t first = 0;
  int64_t count = 0;
  std::vector<op::Slice> slices;

  View in(Space space) const { return View::floats(space, first, count); }
};

}  // namespace trainctl
