#pragma once

#include <vector>

#include "lib/core/bytes.h"
#include "lib/math/types.h"

// What workers send and what their sum looks like. Whoever adds payloads needs to know nothing of tensors:
// there are words of codes, which are counted, and floats, which are added.
namespace trainctl {

struct Payload {
  ByteSpan codes;
  ByteSpan floats;
};

struct PayloadSum {
  Bytes counts;
  Bytes floats;
};

struct WireFormat {
  int bits = 1;
  int workers = 1;
  bool full_pull = false;  ///< Counts come back as float32 rather than as bit planes.

  int count_bits() const { return Quantizer{.bits = bits, .workers = workers}.count_bits(); }
  size_t push_word_bytes() const { return sizeof(uint32_t) * bits; }
  size_t pull_word_bytes() const { return sizeof(uint32_t) * (full_pull ? kWordElements : count_bits()); }
};

/// The `index`-th of `parts` nearly equal pieces, cut between words. Their sums, joined, are the whole's sum.
Payload part_of(const Payload& payload, const WireFormat& format, int index, int parts);

/// Adds one payload from each worker, all of one size, in the order given.
PayloadSum add_payloads(const std::vector<Payload>& payloads, const WireFormat& format);

}  // namespace trainctl
