#include "lib/checkpoint/init_weights.h"

#include <fmt/core.h>

namespace trainctl {

InitWeights::InitWeights(const std::string& path) : path_(path) {
  if (path.empty()) return;
  file_ = read_safetensors(path);
  card_ = card_of(file_, "--init-weights " + path);
}

ModelState InitWeights::take(const Graph& graph, uint64_t seed, std::vector<std::string>& notices) {
  if (path_.empty()) return ModelState::initial(graph, seed);
  TensorFile file = std::move(file_);
  if (const auto outputs = replace_classifier(graph, file, seed)) {
    notices.push_back(
        fmt::format("the classifier of {} has {} outputs, so it is replaced by a new one with {}", path_,
                    *outputs, graph.classes()));
  }
  return from_tensors(graph, file, "--init-weights " + path_);
}

}  // namespace trainctl
