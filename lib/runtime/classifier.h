#pragma once

#include "lib/checkpoint/model_card.h"
#include "lib/runtime/hardware.h"
#include "lib/runtime/replica.h"

namespace trainctl {

struct InferenceOptions {
  std::string checkpoint;
  int batch_size = 64;
  std::optional<int> gpu;
  std::optional<int> threads;
};

/// A checkpoint, ready to be used.
class Classifier {
 public:
  /// `checkpoint` is a safetensors file, or a run's folder for its best one.
  explicit Classifier(InferenceOptions options);

  /// Every output has a name; one that had none is called by its number.
  const ModelCard& card() const { return card_; }

  /// Calls visit(index, logits) for each example in order, except those skipped as bad.
  void classify(const Dataset& dataset, const Hardware& hardware,
                const std::function<void(int64_t, std::span<const float>)>& visit) const;

 private:
  InferenceOptions options_;
  ModelCard card_;
  Graph graph_;
  ModelState state_;
};

/// Classes from the likeliest down; a tie goes to the first.
std::vector<int> ranked_classes(std::span<const float> logits);
std::vector<double> probabilities(std::span<const float> logits);

struct Evaluation {
  Metrics totals;
  /// From a true class and a predicted one to their count. Pairs that never occur are absent.
  std::map<std::pair<int, int>, int64_t> confusion;
};

/// Matches the data's classes to the checkpoint's by name, where both have names.
Evaluation evaluate(const Classifier& classifier, const Data& data, const Hardware& hardware, int top_k);

}  // namespace trainctl
