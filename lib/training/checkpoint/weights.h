#pragma once

#include "lib/training/checkpoint/checkpoint.h"
#include "lib/training/checkpoint/model_card.h"
#include "lib/training/checkpoint/weight_files.h"

namespace trainctl {

/// A checkpoint of trainctl's, or weights as people download them.
struct Weights {
  std::string path;
  TensorFile file;                ///< Under the zoo's names.
  std::optional<ModelCard> card;  ///< Nothing if no network fits.
  std::vector<std::string> notices;
};

/// `path` is a file of weights, a run's folder for its best one, a downloaded model's folder, or
/// hf:OWNER/NAME. `network` is --network, if it was given: weights for an imported network need not be those
/// of one of the zoo.
Weights read_weights(const fs::path& path, const std::string& network = "");

/// Weights that can classify.
struct TrainedModel {
  ModelCard card;
  Graph graph;
  ModelState state;
  std::vector<std::string> notices;
  /// For every output. One that has no name is called by its number.
  std::vector<std::string> class_names;
};
TrainedModel read_trained_model(const fs::path& path);

}  // namespace trainctl
