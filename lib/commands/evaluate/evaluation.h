#pragma once

#include "lib/commands/evaluate/classifier.h"
#include "lib/commands/evaluate/confidence.h"
#include "lib/training/record/scores.h"
#include "lib/training/record/tallies.h"

namespace trainctl {

struct Mistake {
  int64_t index;
  int label, predicted;
  double probability;  ///< Of the predicted class.
};

/// Classes are the model's outputs.
struct Evaluation {
  Metrics totals;
  Tallies tallies;
  /// From a true class and a predicted one to their count. Pairs that never occur are absent.
  std::map<std::pair<int, int>, int64_t> confusion;
  /// The few most confident, from the worst down.
  std::vector<Mistake> mistakes;
  std::vector<Guessed> guesses;

  int64_t count(int label, int predicted) const;
};

/// Calls the visitor for each example that it has logits of.
using LogitsSource = std::function<void(const LogitsVisitor&)>;

/// `outputs` is what match_classes gives.
Evaluation evaluate(const TrainedModel& model, const Dataset& dataset, const std::vector<int>& outputs,
                    const LogitsSource& source, int top_k);

// As in scikit-learn, a class that is never predicted has a precision of 0.
inline double precision_of(const ClassTally& t) {
  return t.predicted > 0 ? static_cast<double>(t.correct) / t.predicted : 0;
}
inline double f1_of(const ClassTally& t) { return 2.0 * t.correct / (t.examples + t.predicted); }

}  // namespace trainctl
