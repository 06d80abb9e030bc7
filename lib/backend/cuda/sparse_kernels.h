#pragma once

#include "lib/backend/cuda/layer_kernels.h"

// The GPU's kernels for sparse gradients, written for a Launcher as in layer_kernels.h.
namespace trainctl::cuda {

/// Counts come out the same in any order of arrival, so these atomics cost no repeatability.
TRAINCTL_HD inline void count_one(uint32_t* counter) {
#ifdef __CUDA_ARCH__
  atomicAdd(counter, 1U);
#else
  ++*counter;
#endif
}

/// The leading digits of the last key that is taken, and how many keys with those digits are taken.
struct KeyPrefix {
  uint32_t digits = 0;
  uint32_t wanted = 0;
};

struct Tally {
  uint32_t above = 0;
  uint32_t ties = 0;
};

constexpr int kDigitBits = 11;
constexpr int kDigitValues = 1 << kDigitBits;
constexpr int kDigits = 3;
constexpr int kTallyElements = 256;

/// A radix select: each pass fixes one more digit of the smallest key that is taken. Then each thread counts
/// what a run of elements gives, which tells the runs after it where to write.
template <class L>
Kernel prepare(L& l, const op::SelectLargest& op, const Memory& memory) {
  const int64_t count = op.gradients.shape.elements();
  const int64_t runs = ceil_div<int64_t>(count, kTallyElements);
  const float* gradients = memory.at(op.gradients);
  float* residuals = memory.at(op.residuals);
  float* velocity = memory.at(op.velocity);
  SparseEntry* entries = memory.at<SparseEntry>(op.entries);
  const float momentum = op.momentum;
  uint32_t* histograms = l.table(std::vector<uint32_t>(size_t{kDigits} * kDigitValues));
  KeyPrefix* prefixes = l.table(std::vector<KeyPrefix>(kDigits + 1, {0, static_cast<uint32_t>(op.wanted())}));
  Tally* tallies = l.table(std::vector<Tally>(runs));

  std::vector<Kernel> kernels;
  kernels.push_back(
      l.each(int64_t{kDigits} * kDigitValues, [=] TRAINCTL_HD(int64_t i) { histograms[i] = 0; }));
  for (int pass = 0; pass < kDigits; ++pass) {
    uint32_t* histogram = histograms + int64_t{pass} * kDigitValues;
    kernels.push_back(l.each(count, [=] TRAINCTL_HD(int64_t i) {
      if (pass == 0) {
        if (velocity != nullptr) velocity[i] = momentum * velocity[i] + gradients[i];
        residuals[i] += velocity != nullptr ? velocity[i] : gradients[i];
      }
      const uint32_t digits = math::magnitude_key(residuals[i]) >> ((kDigits - 1 - pass) * kDigitBits);
      if (digits / kDigitValues == prefixes[pass].digits) count_one(histogram + digits % kDigitValues);
    }));
    kernels.push_back(l.each(kDigitValues, [=] TRAINCTL_HD(int64_t digit) {
      if (histogram[digit] == 0) return;
      uint32_t above = 0;
      for (int64_t higher = digit + 1; higher < kDigitValues; ++higher) above += histogram[higher];
      const KeyPrefix known = prefixes[pass];
      if (above < known.wanted && known.wanted <= above + histogram[digit])
        prefixes[pass + 1] = {known.digits * kDigitValues + static_cast<uint32_t>(digit),
                              known.wanted - above};
    }));
  }
  kernels.push_back(l.each(runs, [=] TRAINCTL_HD(int64_t run) {
    const uint32_t last = prefixes[kDigits].digits;
    Tally tally;
    for (int64_t i = run * kTallyElements; i < count && i < (run + 1) * kTallyElements; ++i) {
      tally.above += math::magnitude_key(residuals[i]) > last ? 1 : 0;
      tally.ties += math::magnitude_key(residuals[i]) == last ? 1 : 0;
    }
    tallies[run] = tally;
  }));
  kernels.push_back(l.each(runs, [=] TRAINCTL_HD(int64_t run) {
    const KeyPrefix last = prefixes[kDigits];
    Tally before;
    for (int64_t earlier = 0; earlier < run; ++earlier) {
      before.above += tallies[earlier].above;
      before.ties += tallies[earlier].ties;
    }
    uint32_t next = before.above + (before.ties < last.wanted ? before.ties : last.wanted);
    for (int64_t i = run * kTallyElements; i < count && i < (run + 1) * kTallyElements; ++i) {
      const uint32_t key = math::magnitude_key(residuals[i]);
      if (key < last.digits || (key == last.digits && before.ties++ >= last.wanted)) continue;
      entries[next++] = {static_cast<uint32_t>(i), residuals[i]};
      residuals[i] = 0;
    }
  }));
  return in_sequence(kernels);
}

template <class L>
Kernel prepare(L& l, const op::Scatter& op, const Memory& memory) {
  const uint32_t* count = memory.at<uint32_t>(op.count);
  const SparseEntry* entries = memory.at<SparseEntry>(op.entries);
  float* gradients = memory.at(op.gradients);
  const auto clear = [=] TRAINCTL_HD(int64_t i) { gradients[i] = 0; };
  const auto place = [=] TRAINCTL_HD(int64_t i) {
    if (i < *count) gradients[entries[i].index] = entries[i].value;
  };
  return in_sequence({l.each(op.gradients.shape.elements(), clear),
                      l.each(static_cast<int64_t>(op.entries.extent() / sizeof(SparseEntry)), place)});
}

}  // namespace trainctl::cuda
