#pragma once

#include <memory>

#include "lib/compress/config.h"
#include "lib/plan/bucket.h"

namespace trainctl {

/// Those who add payloads are the servers, or with none, the workers.
struct Share {
  int index = 0;
  int adders = 1;
};

/// A codec's other end. Every payload is cut into one part for each adder, and the parts' sums, joined, are
/// what the codec accepts.
class Summation {
 public:
  virtual ~Summation() = default;

  virtual Payload part(int bucket, const Payload& payload, int adder) const = 0;
  /// The size of the sum of parts like this one, unless that depends on their content.
  virtual std::optional<size_t> sum_bytes(const Payload& part) const = 0;
  /// Adds this adder's part from each worker, in the order given. Throws if one does not fit the bucket.
  virtual PayloadSum add(int bucket, const std::vector<Payload>& parts) = 0;

  /// Laid out as the gradients are, and zero outside this adder's parts. Empty if it keeps none.
  virtual std::vector<float> residuals() const { return {}; }
  virtual void restore(const std::vector<float>& /*residuals*/) {}
};

std::unique_ptr<Summation> make_summation(const CodecConfig& config, const std::vector<Bucket>& buckets,
                                          Share share);

}  // namespace trainctl
