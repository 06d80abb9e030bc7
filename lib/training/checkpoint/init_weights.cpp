#include "lib/training/checkpoint/init_weights.h"

#include "lib/base/core/fingerprint.h"
#include "lib/training/checkpoint/foreign_names.h"

#include <fmt/core.h>

namespace trainctl {

std::string InitWeights::fingerprint() const {
  uint64_t all = 0;
  for (const auto& [name, tensor] : weights_.file.tensors)
    all = trainctl::fingerprint(tensor.bytes, trainctl::fingerprint(bytes_of(name), all));
  return weights_.path.empty() ? "" : hexadecimal(all);
}

ModelState InitWeights::take(const Graph& graph, uint64_t seed, const std::vector<std::string>& classes,
                             std::vector<std::string>& notices) {
  const std::string& path = weights_.path;
  if (path.empty()) return ModelState::initial(graph, seed);
  notices.insert(notices.end(), weights_.notices.begin(), weights_.notices.end());
  TensorFile file = std::move(weights_.file);
  if (const std::string prefix = prefix_before(graph.parameters[0].name, file); !prefix.empty())
    notices.push_back(take_part_named(prefix, file, path));
  const std::vector<int> kept =
      (weights_.card ? weights_.card->outputs_named(classes) : std::nullopt).value_or(std::vector<int>());
  if (const auto outputs = replace_classifier(graph, file, seed, kept)) {
    const auto shared = std::ssize(kept) - std::ranges::count(kept, kNone);
    notices.push_back(
        *outputs == 0
            ? fmt::format("{} has no classifier, so it gets a new one with {} outputs", path, graph.classes())
        : shared > 0
            ? fmt::format("the classifier of {} has {} of the {} classes, which keep their weights by name",
                          path, shared, graph.classes())
            : fmt::format("the classifier of {} has {} outputs for other classes, so it is replaced by a new "
                          "one with {}",
                          path, *outputs, graph.classes()));
  }
  try {
    return from_tensors(graph, file, "--init-weights " + path);
  } catch (const Error& error) {
    if (weights_.card) throw;
    refuse("{}. Its tensors fit no network of `trainctl models`", error.what());
  }
}

}  // namespace trainctl
