#pragma once

#include <memory>

#include "lib/distributed/compress/route.h"
#include "lib/distributed/compress/summation.h"
#include "lib/engine/backend/device.h"

namespace trainctl {

/// Where a codec keeps what a bucket has yet to send. All are laid out as its gradients, and may be empty.
struct Feedback {
  View residuals, velocity;
  View pull_residuals;  ///< Of a device that adds for its peers.
};

/// Of |e - q| / |e| in each step.
struct ErrorTally {
  double sum = 0;
  double steps = 0;
};

/// Turns a worker's gradient into payloads, and the sum of all workers' payloads into the summed gradient.
/// A bucket may take several rounds.
class Codec {
 public:
  virtual ~Codec() = default;

  /// Steps count from 1 over the whole run. Under local steps, they are those that end a round.
  virtual void begin_step(int /*step*/) {}
  /// Launches the first round's encoding.
  virtual void start(int bucket) = 0;
  /// Waits for the round that was last launched.
  virtual Payload payload(int bucket) = 0;
  /// True if that gave the gradient; false if it launched another round.
  virtual bool accept(int bucket, const PayloadSum& sum) = 0;
  /// For a codec that was made with Peers, in place of those three: launches all rounds and their sums.
  virtual void reduce(int bucket) = 0;
  /// After every bucket's last round.
  virtual void end_step() {}
  virtual Feedback feedback(int /*bucket*/) const { return {}; }
  /// Since the last call.
  virtual ErrorTally take_errors() { return {}; }
  /// Time spent encoding and decoding since the last call.
  virtual double take_seconds() = 0;
  virtual void declare(State& /*state*/) {}
};

/// All that the rest of trainctl knows of a codec. Each codec's file defines one, and codec.cpp lists them.
struct CodecType {
  std::unique_ptr<Codec> (*make_codec)(const CodecConfig&, Memory&, const std::vector<Bucket>&, Peers*);
  /// A bucket's rounds, after any warm-up. Top-k's pull is the most that it can be.
  std::vector<RoundSize> (*rounds)(const CodecConfig&, const Bucket&);
  std::unique_ptr<Summation> (*make_summation)(const CodecConfig&, const std::vector<Bucket>&, Share);
  /// Whether it loses less when SGD's momentum comes before it.
  bool (*takes_momentum)(const CodecConfig&) = [](const CodecConfig&) { return false; };
  /// Whether only the host can make or add its payloads, so that it cannot be given Peers.
  bool needs_host = false;
  /// Whether the size of a payload depends on its values.
  bool sizes_vary = false;
};

/// CodecType::make_codec for a class with that constructor.
template <class Concrete>
std::unique_ptr<Codec> construct(const CodecConfig& config, Memory& memory,
                                 const std::vector<Bucket>& buckets, Peers* peers) {
  return std::make_unique<Concrete>(config, memory, buckets, peers);
}

/// The values of --gc-type, in the order of CodecKind.
std::vector<std::string> codec_names();
inline std::string name_of(CodecKind kind) { return codec_names().at(static_cast<size_t>(kind)); }
const CodecType& type_of(const CodecConfig& config);

/// Gives SGD's momentum to a codec that takes it, and rescales the decay, which then no longer passes through
/// it. Both are settled before either half of a step is made.
void split_momentum(CodecConfig& codec, UpdateRule& rule);

std::unique_ptr<Codec> make_codec(const CodecConfig& config, Memory& memory,
                                  const std::vector<Bucket>& buckets, Peers* peers = nullptr);

std::vector<RoundSize> round_sizes(const CodecConfig& config, const Bucket& bucket);

std::unique_ptr<Summation> make_summation(const CodecConfig& config, const std::vector<Bucket>& buckets,
                                          Share share);

}  // namespace trainctl
