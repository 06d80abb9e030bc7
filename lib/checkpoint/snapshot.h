#pragma once

#include <array>

#include "lib/checkpoint/safetensors.h"
#include "lib/graph/graph.h"

namespace trainctl {

/// The training state of a rank or of a whole job, as flat buffers on the host.
struct Snapshot {
  using Buffers = std::vector<std::vector<float>>;

  Buffers weights;         ///< One.
  Buffers optimizer;       ///< One for each slot.
  Buffers levels;          ///< One, if the codec has levels.
  Buffers factors;         ///< One, under PowerSGD.
  Buffers pull_residuals;  ///< One, if the pull is requantized.
  Buffers statistics;      ///< One for each replica.
  Buffers residuals;       ///< One for each worker that encodes, as is `velocity`.
  Buffers velocity;

  Bytes pack() const;
  static Snapshot unpack(ByteSpan bytes);

  /// Takes in the next rank's. Optimizers and pull residuals are added: a rank's are zero outside its own
  /// pieces.
  void merge(Snapshot next);
  /// What is common to all, and the `worker`-th share of the rest; a negative one gets no share.
  Snapshot share_of(int worker, int workers) const;
  std::vector<float> mean_statistics() const;
  /// For another layout: statistics are averaged, and residuals are summed and shared out equally.
  void reshape(int replicas, int codec_workers);

  /// Tensors are named and laid out as the model's, with a leading dimension for the buffers.
  TensorFile to_tensors(const Graph& graph) const;
  static Snapshot from_tensors(const Graph& graph, const TensorFile& file, const std::string& source);
};

}  // namespace trainctl
