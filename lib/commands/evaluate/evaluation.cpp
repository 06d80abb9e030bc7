#include "lib/commands/evaluate/evaluation.h"

#include <algorithm>
#include <cmath>

#include "data/skipped.h"
#include "lib/training/replica/views.h"

namespace trainctl {
namespace {

void keep_if_confident(std::vector<Mistake>& kept, const Mistake& mistake) {
  constexpr size_t kKept = 48;
  const auto is_worse = [](const Mistake& a, const Mistake& b) { return a.probability > b.probability; };
  kept.insert(std::upper_bound(kept.begin(), kept.end(), mistake, is_worse), mistake);
  if (kept.size() > kKept) kept.pop_back();
}

}  // namespace

int64_t Evaluation::count(int label, int predicted) const {
  const auto found = confusion.find({label, predicted});
  return found == confusion.end() ? 0 : found->second;
}

Evaluation evaluate(const TrainedModel& model, const Dataset& dataset, const std::vector<int>& outputs,
                    const LogitsSource& source, int top_k) {
  Evaluation result{.tallies = Tallies(model.graph.classes())};
  source([&](int64_t index, std::span<const float> logits) {
    if (logits.empty()) return;
    const int label = outputs[dataset.label(index)];
    Metrics one;
    const int predicted = score(logits, label, top_k, one, result.tallies);
    result.totals += one;
    ++result.confusion[{label, predicted}];
    const double probability = probabilities(logits, model.card.temperature)[predicted];
    result.guesses.push_back({probability, predicted == label});
    if (predicted != label) keep_if_confident(result.mistakes, {index, label, predicted, probability});
  });
  check_share_read(std::llround(result.totals.examples), dataset.size(), "validation images");
  return result;
}

}  // namespace trainctl
