#pragma once

#include "lib/compress/payload.h"

// Top-k's entries in a message, in the order of their indices: as they lie in memory, or with each index as
// its gap from the one before. Gaps begin anew on each page of elements, so that adders can share pages out.
namespace trainctl {

class EntryFormat {
 public:
  explicit EntryFormat(bool has_gaps) : has_gaps_(has_gaps) {}

  /// The elements of a bucket that one adder has.
  Cut range_of(int64_t elements, int adder, int adders) const;
  /// The piece of a whole bucket's message that has that range.
  ByteSpan part_of(ByteSpan message, const Cut& range) const;

  Bytes pack(std::span<const SparseEntry> entries, const Cut& range) const;
  /// Throws unless the indices ascend within the range: they come from another rank, and say where to write.
  std::vector<SparseEntry> unpack(ByteSpan message, const Cut& range) const;

 private:
  bool has_gaps_;
};

}  // namespace trainctl
