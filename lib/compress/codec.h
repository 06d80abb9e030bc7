#pragma once

#include <memory>
#include <optional>

#include "lib/backend/device.h"
#include "lib/compress/payload.h"
#include "lib/plan/bucket.h"

namespace trainctl {

enum class CodecKind { none, one_bit, two_bit };

struct CodecConfig {
  CodecKind kind = CodecKind::none;
  std::optional<float> threshold;  ///< Nothing means `auto`.
  bool full_pull = false;
  int workers = 1;
  float momentum_first = 0;  ///< See move_momentum_into_codec.

  WireFormat format() const { return {kind == CodecKind::two_bit ? 2 : 1, workers, full_pull}; }
};

/// Automatic 1bit loses less when SGD's momentum comes before the quantizer. Where that applies, this moves
/// it there, and rescales the decay, which no longer passes through the momentum.
void move_momentum_into_codec(CodecConfig& codec, UpdateRule& rule);

/// All that a codec keeps between steps. What it does not keep is empty.
struct CodecState {
  std::vector<float> residuals, velocity;  ///< Laid out as the gradients are.
  std::vector<float> levels;  ///< One for each tensor, in the same order; the same on all workers.
};

/// Turns a worker's gradient into payloads, and the sum of all workers' payloads into the summed gradient.
/// A bucket may take several rounds.
class Codec {
 public:
  virtual ~Codec() = default;

  /// Launches the first round's encoding. `first_step`: there is nothing from a step before to go by.
  virtual void start(int bucket, bool first_step) = 0;
  /// Waits for the round that was last launched.
  virtual Payload payload(int bucket) = 0;
  /// True if that gave the gradient; false if it launched another round.
  virtual bool accept(int bucket, const PayloadSum& sum) = 0;
  /// Time spent encoding and decoding since the last call.
  virtual double take_seconds() = 0;

  virtual CodecState state() const { return {}; }
  virtual void restore(const CodecState& /*state*/) {}
};

std::unique_ptr<Codec> make_codec(const CodecConfig& config, Memory& memory,
                                  const std::vector<Bucket>& buckets);

}  // namespace trainctl
