#pragma once

#include "data/dataset.h"
#include "lib/engine/math/types.h"
#include "lib/training/checkpoint/safetensors.h"
#include "models/zoo.h"

namespace trainctl {

constexpr int kMostTta = 2;

/// On the 0-255 scale.
struct Normalization {
  std::vector<double> mean, deviation;

  /// CIFAR's for small images, ImageNet's for large ones.
  static Normalization usual_for(const Shape& image);
  PixelStatistics as_statistics() const;
};

/// How the run validated a checkpoint's weights.
struct Validation {
  double accuracy = 0;
  int tta = 0;
  bool bfloat16 = false;
  std::string fingerprint;  ///< Of the images.
};

/// What a checkpoint says about itself, so that it can be used with no other flag.
struct ModelCard {
  ModelSpec spec;  ///< With no classes for weights that have no classifier.
  Normalization normalization;
  std::vector<std::string> class_names;
  /// The data that it was validated on, without paths unless an earlier release wrote them. Weights from
  /// elsewhere have none.
  std::optional<DataSpec> data;
  int epoch = 0;
  Resizing resizing;
  Tones tones;
  int tta = 0;
  std::optional<Validation> validation;
  /// Logits are divided by it before they become probabilities.
  double temperature = 1;
  std::string trained_on;  ///< As in SeenImages.

  /// Whether trainctl can build the model and prepare its images.
  bool is_sound() const;
  /// For each of these classes, the output that has its name, or kNone. Nothing where one side only numbers
  /// its classes, so that names cannot be compared.
  std::optional<std::vector<int>> outputs_named(const std::vector<std::string>& classes) const;
  std::string to_text() const;
  /// The text leaves out the graph, which is stored beside it.
  static ModelCard from_text(std::string_view text, const std::string& source,
                             std::shared_ptr<const Graph> graph = {});
};

/// Whether the names are 0, 1, 2 and so on, or there are none.
bool are_their_positions(const std::vector<std::string>& names);

/// The graph in a safetensors file's metadata, or null. Earlier releases stored none.
std::shared_ptr<const Graph> graph_in(const std::map<std::string, std::string>& metadata,
                                      const std::string& source);
void attach_graph(TensorFile& file, const Graph& graph);

/// Stores the card's graph too, if it has one.
void attach_card(TensorFile& file, const ModelCard& card);

bool has_own_card(const TensorFile& file);

/// The file's own card, or for weights from elsewhere, what their tensors reveal. Nothing if no network fits.
std::optional<ModelCard> card_of(const TensorFile& file, const std::string& source);

}  // namespace trainctl
