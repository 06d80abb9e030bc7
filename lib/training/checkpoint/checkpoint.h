#pragma once

#include <optional>

#include "lib/engine/graph/graph.h"
#include "lib/training/checkpoint/safetensors.h"

namespace trainctl {

/// A model's flat buffers, on the host.
struct ModelState {
  std::vector<float> weights;
  std::vector<float> statistics;

  static ModelState initial(const Graph& graph, uint64_t seed);
};

/// With PyTorch's names and layouts.
TensorFile to_tensors(const Graph& graph, const ModelState& state, Borrowing borrowing = Borrowing::never);
/// Adds the parameter's values in `flat` to the end of a tensor, in PyTorch's order.
void append_values(StoredTensor& tensor, const Parameter& parameter, std::span<const float> flat,
                   Borrowing borrowing);

/// Refuses, naming `source` and the tensor, unless the file has exactly the model's tensors, all finite.
ModelState from_tensors(const Graph& graph, const TensorFile& file, const std::string& source);

/// For fine-tuning: puts a new classifier in the place of the file's, and returns the old number of outputs,
/// or 0 for none. `kept` gives for each of the first classes the old output that it takes over, or kNone. The
/// old classifier stays if it has the right size and `kept` moves nothing, and nothing is returned.
std::optional<int64_t> replace_classifier(const Graph& graph, TensorFile& file, uint64_t seed,
                                          const std::vector<int>& kept = {});

}  // namespace trainctl
