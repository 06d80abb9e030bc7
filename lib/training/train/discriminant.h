#pragma once

#include "lib/training/record/scores.h"

namespace trainctl {

struct LinearClassifier {
  std::vector<float> weights;  ///< A row for each class.
  std::vector<float> bias;     ///< Empty for none.

  std::vector<float> logits_of(std::span<const float> features) const;
};

/// Linear discriminant analysis with equal priors, and a covariance that is mostly shrunk to a sphere, as few
/// examples of many features need. The examples' logits are scaled to a deviation of 2. Without a bias, the
/// mean feature's direction stands in for it.
LinearClassifier fit_discriminant(const LabelledRows& examples, int classes, bool has_bias);

}  // namespace trainctl
