#include "lib/runtime/classifier.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "data/sharding.h"
#include "data/skipped.h"
#include "lib/core/error.h"
#include "lib/math/scalar.h"
#include "lib/os/machine.h"
#include "lib/run/run_folder.h"
#include "lib/runtime/footprint.h"

namespace trainctl {
namespace {

bool are_only_numbered(const std::vector<std::string>& names) {
  for (size_t i = 0; i < names.size(); ++i) {
    if (names[i] != std::to_string(i)) return false;
  }
  return true;
}

/// For each of the data's classes, the checkpoint's output.
std::vector<int> match_classes(const std::vector<std::string>& ours, const Data& data) {
  const bool by_position = data.name == "recordio" || are_only_numbered(ours);
  std::map<std::string_view, int64_t> by_name;
  for (const std::string& name : ours) by_name.emplace(name, &name - ours.data());
  const bool all_named = std::all_of(data.class_names.begin(), data.class_names.end(),
                                     [&](const std::string& name) { return by_name.contains(name); });
  std::vector<int> outputs;
  for (const std::string& name : data.class_names) {
    const int64_t output = by_position && !all_named ? std::ssize(outputs)
                                                     : by_name.try_emplace(name, ours.size()).first->second;
    if (output >= std::ssize(ours)) {
      refuse(
          "the data has a class, {}, that the checkpoint's {} do not include. Pass data with the classes it "
          "was trained on",
          name, ours.size());
    }
    outputs.push_back(static_cast<int>(output));
  }
  return outputs;
}

}  // namespace

Classifier::Classifier(InferenceOptions options) : options_(std::move(options)) {
  const std::string path = fs::is_directory(options_.checkpoint)
                               ? (fs::path(options_.checkpoint) / kBestFile).string()
                               : options_.checkpoint;
  const TensorFile file = read_safetensors(path);
  const std::optional<ModelCard> card = card_of(file, path);
  if (!card) refuse("{} holds no network of the zoo. See `trainctl models`", path);
  card_ = *card;
  while (std::ssize(card_.class_names) < card_.spec.classes)
    card_.class_names.push_back(std::to_string(card_.class_names.size()));
  graph_ = build_model(card_.spec);
  state_ = from_tensors(graph_, file, path);
}

void Classifier::classify(const Dataset& dataset, const Hardware& hardware,
                          const std::function<void(int64_t, std::span<const float>)>& visit) const {
  const int threads = options_.threads.value_or(core_pool().cores);
  std::unique_ptr<Device> device = options_.gpu ? hardware.gpu({*options_.gpu, true}) : hardware.cpu(threads);
  Shape batch = card_.spec.image;
  batch.n = static_cast<int>(std::min<int64_t>(options_.batch_size, dataset.size()));
  const PlanOptions plan{.training = false,
                         .batch = batch.n,
                         .pixels = card_.normalization.as_statistics(),
                         .target = device->info().target};
  check_fits(graph_, plan, device->free_bytes());
  Replica replica(std::move(device), graph_, plan);
  replica.load(state_);

  Loader loader(dataset, validation_shard(dataset.size(), {}), batch, {}, threads);
  const size_t classes = graph_.classes();
  for (int64_t first = 0; first < dataset.size(); first += batch.n) {
    const Batch& next = loader.next();
    replica.infer(next);
    const std::vector<float> logits = replica.logits();
    for (int row = 0; row < batch.n; ++row) {
      if (next.examples[row].label >= 0)
        visit(first + row, std::span(logits).subspan(row * classes, classes));
    }
  }
}

std::vector<int> ranked_classes(std::span<const float> logits) {
  std::vector<int> ranking(logits.size());
  std::iota(ranking.begin(), ranking.end(), 0);
  std::stable_sort(ranking.begin(), ranking.end(), [&](int a, int b) { return logits[a] > logits[b]; });
  return ranking;
}

std::vector<double> probabilities(std::span<const float> logits) {
  const double largest = *std::max_element(logits.begin(), logits.end());
  std::vector<double> shares(logits.size());
  std::transform(logits.begin(), logits.end(), shares.begin(),
                 [&](double logit) { return std::exp(logit - largest); });
  const double total = std::accumulate(shares.begin(), shares.end(), 0.0);
  for (double& share : shares) share /= total;
  return shares;
}

Evaluation evaluate(const Classifier& classifier, const Data& data, const Hardware& hardware, int top_k) {
  const std::vector<int> outputs = match_classes(classifier.card().class_names, data);
  Evaluation result;
  classifier.classify(*data.val, hardware, [&](int64_t index, std::span<const float> logits) {
    const int label = outputs[data.val->label(index)];
    result.totals +=
        math::softmax_loss(logits.data(), static_cast<int>(logits.size()), label, 0, top_k, nullptr);
    ++result.confusion[{label, std::max_element(logits.begin(), logits.end()) - logits.begin()}];
  });
  check_share_read(std::llround(result.totals.examples), data.val->size(), "validation images");
  return result;
}

}  // namespace trainctl
