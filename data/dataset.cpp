#include "data/dataset.h"

#include <algorithm>

#include "lib/core/fingerprint.h"

namespace trainctl {

std::span<uint8_t> MemoryDataset::add(int label) {
  labels_.push_back(label);
  pixels_.resize(pixels_.size() + image_.elements());
  return std::span(pixels_).last(image_.elements());
}

void MemoryDataset::read(int64_t index, std::span<uint8_t> pixels) const {
  std::copy_n(pixels_.begin() + index * image_.elements(), image_.elements(), pixels.begin());
}

uint64_t MemoryDataset::fingerprint() const {
  return trainctl::fingerprint(bytes_of(pixels_), trainctl::fingerprint(bytes_of(labels_)));
}

}  // namespace trainctl
