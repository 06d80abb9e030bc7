#include "lib/engine/backend/cpu/context.h"

#include <sys/mman.h>

#include <cstdlib>

#include "lib/base/core/error.h"
#include "lib/base/os/huge_pages.h"
#include "lib/base/text/units.h"

namespace trainctl::cpu {
namespace {

/// Unlike a Device's, these zeros take no memory until they are written, and much scratch never is: some of
/// oneDNN's filter gradients ask for four times their filters on each thread, and use none of it.
std::shared_ptr<std::byte> untouched_zeros(size_t bytes) {
  const size_t alignment = bytes >= kHugePage ? kHugePage : 256;
  const size_t size = round_up(bytes, alignment);
  size_t room = size + alignment;
  void* start = std::calloc(room, 1);
  if (start == nullptr)
    fail("out of memory: cannot allocate {}. Lower --threads or --batch-size",
         human_bytes(static_cast<double>(bytes)));
  const std::shared_ptr<void> owner(start, [](void* block) { std::free(block); });
  std::align(alignment, size, start, room);
  if (alignment == kHugePage) ::madvise(start, size, MADV_HUGEPAGE);
  return {owner, static_cast<std::byte*>(start)};
}

}  // namespace

void Context::reserve_scratch(size_t floats) {
  if (floats <= scratch_floats_) return;
  scratch_.reset();
  scratch_floats_ = floats + floats / 4;
  scratch_ = untouched_zeros(scratch_floats_ * sizeof(float));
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
