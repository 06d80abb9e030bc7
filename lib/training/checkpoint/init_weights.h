#pragma once

#include "lib/training/checkpoint/checkpoint.h"
#include "lib/training/checkpoint/weights.h"

namespace trainctl {

/// What a new run starts from: the file of --init-weights, or with none, the seed.
class InitWeights {
 public:
  /// `network` is --network, if it was given.
  explicit InitWeights(const std::string& path = "", const std::string& network = "")
      : weights_(path.empty() ? Weights{} : read_weights(path, network)) {}

  const std::optional<ModelCard>& card() const { return weights_.card; }
  /// Of the tensors, wherever their file lies. Empty with no file.
  std::string fingerprint() const;
  /// Where the file's classifier is for other classes than `classes`, it gets a new one, with a notice. A
  /// class that both have keeps its weights.
  ModelState take(const Graph& graph, uint64_t seed, const std::vector<std::string>& classes,
                  std::vector<std::string>& notices);

 private:
  Weights weights_;
};

}  // namespace trainctl
