#include "lib/backend/cpu/context.h"

namespace trainctl::cpu {

void Context::reserve_scratch(size_t floats) {
  if (floats <= scratch_floats_) return;
  scratch_.reset();
  scratch_floats_ = floats + floats / 4;
  scratch_ = device_.allocate(scratch_floats_ * sizeof(float));
}

Pieces ScratchPlan::take(int64_t pieces, int64_t floats_each) {
  constexpr size_t kCacheLineFloats = 16;
  const size_t each = round_up(static_cast<size_t>(floats_each), kCacheLineFloats);
  const Pieces taken(context_, used_, each);
  used_ += pieces * each;
  context_.reserve_scratch(used_);
  return taken;
}

}  // namespace trainctl::cpu
