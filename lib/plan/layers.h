#pragma once

#include <vector>

#include "lib/plan/program.h"

namespace trainctl {

/// A node together with the sum and the ReLU that follow it: y = relu(node(x) + addend).
struct Layer {
  const Node* node = nullptr;
  Value x = kNone;
  Value addend = kNone;
  Value y = kNone;
  bool relu = false;
  /// In inference, the BatchNorm that a convolution takes into its filters.
  const Node* folded_norm = nullptr;
  /// A BatchNorm + ReLU whose output is not kept: each convolution that reads it computes it anew.
  bool recomputed = false;
};

std::vector<Layer> fuse_layers(const Graph& graph, const PlanOptions& options);

}  // namespace trainctl
