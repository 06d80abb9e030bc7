#include "data/dataset.h"

#include "lib/core/fingerprint.h"

namespace trainctl {

std::span<uint8_t> MemoryDataset::add(int label) {
  labels_.push_back(label);
  pixels_.resize(pixels_.size() + kSmallImage.elements());
  return std::span(pixels_).last(kSmallImage.elements());
}

bool MemoryDataset::read(int64_t index, const Framing& framing, std::span<uint8_t> pixels) const {
  frame_image({kSmallImage.h, kSmallImage.w, pixels_.data() + index * kSmallImage.elements()}, framing,
              pixels);
  return true;
}

uint64_t MemoryDataset::fingerprint() const {
  return trainctl::fingerprint(bytes_of(pixels_), trainctl::fingerprint(bytes_of(labels_)));
}

}  // namespace trainctl
