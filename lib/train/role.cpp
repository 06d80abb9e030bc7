#include "lib/train/role.h"

namespace trainctl {
namespace {

View slot_view(const Memory& memory, size_t slot) {
  const View weights = memory.whole(Space::weights);
  return View::dense(Space::optimizer, slot * weights.extent(), weights.shape);
}

size_t slots_in(const Memory& memory) { return memory.size(Space::optimizer) / memory.size(Space::weights); }

}  // namespace

Snapshot::Buffers save_optimizer(const Memory& memory) {
  Snapshot::Buffers slots(slots_in(memory));
  for (size_t slot = 0; slot < slots.size(); ++slot)
    slots[slot] = memory.download<float>(slot_view(memory, slot));
  return slots;
}

void restore_optimizer(const Memory& memory, const Snapshot::Buffers& slots) {
  for (size_t slot = 0; !slots.empty() && slot < slots_in(memory); ++slot)
    memory.upload(slot_view(memory, slot), bytes_of(slots.at(slot)));
}

Snapshot save_summation(const Summation* summation) {
  std::vector<float> residuals = summation != nullptr ? summation->residuals() : std::vector<float>{};
  return residuals.empty() ? Snapshot{} : Snapshot{.pull_residuals = {std::move(residuals)}};
}

void restore_summation(Summation* summation, const Snapshot& state) {
  if (summation != nullptr && !state.pull_residuals.empty()) summation->restore(state.pull_residuals.front());
}

}  // namespace trainctl
