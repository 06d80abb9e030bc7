#include "lib/training/checkpoint/weights.h"

#include "lib/base/core/error.h"
#include "lib/training/checkpoint/foreign_names.h"
#include "lib/training/checkpoint/hub_config.h"
#include "lib/training/checkpoint/hub_download.h"
#include "models/imported_name.h"

namespace trainctl {
namespace {

void recognize_foreign(Weights& weights, const std::string& imported) {
  take_torchvision_names(weights.file, weights.path);
  take_current_densenet_names(weights.file, weights.path);
  // An imported ViT has its module's names, and perhaps a mask token.
  if (imported.empty()) take_published_vit_names(weights.file, weights.path);
  weights.card = card_of(weights.file, weights.path);
}

/// Looks for a network of the zoo inside the modules that wrap it. The tensors stay as they are if there is
/// none.
void look_inside_wrappers(Weights& weights) {
  constexpr int kDeepestWrapping = 3;
  Weights inner = weights;
  for (int depth = 0; depth < kDeepestWrapping && !inner.card; ++depth) {
    const std::string prefix = common_prefix(inner.file);
    if (prefix.empty()) return;
    inner.notices.push_back(take_part_named(prefix, inner.file, inner.path));
    recognize_foreign(inner, "");
  }
  if (inner.card) weights = std::move(inner);
}

}  // namespace

Weights read_weights(const fs::path& path, const std::string& network) {
  Weights weights{weight_file_in(names_hub_model(path.native()) ? fetch_hub_model(path.native()) : path)};
  weights.file = read_weight_file(weights.path);
  // The names in trainctl's own checkpoints are those of their graphs, whatever they look like.
  if (has_own_card(weights.file)) {
    weights.card = card_of(weights.file, weights.path);
    return weights;
  }
  const std::string imported = is_imported(network) ? network : "";
  recognize_foreign(weights, imported);
  if (!weights.card && imported.empty()) look_inside_wrappers(weights);
  for (std::string& notice : take_hub_config(weights.card, fs::path(weights.path).parent_path(), imported))
    weights.notices.push_back(std::move(notice));
  return weights;
}

TrainedModel read_trained_model(const fs::path& path) {
  Weights weights = read_weights(path);
  if (!weights.card) refuse("{} holds no network of the zoo. See `trainctl models`", weights.path);
  const ModelCard& card = *weights.card;
  if (card.spec.classes == 0)
    refuse("{} has no classifier. Give it one with `trainctl train --init-weights`", weights.path);
  TrainedModel model{card, build_model(card.spec), {}, std::move(weights.notices), card.class_names};
  model.state = from_tensors(model.graph, weights.file, weights.path);
  model.class_names.resize(card.spec.classes);
  for (size_t c = card.class_names.size(); c < model.class_names.size(); ++c)
    model.class_names[c] = std::to_string(c);
  return model;
}

}  // namespace trainctl
