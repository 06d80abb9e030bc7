#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "lib/engine/math/types.h"

// How far an accuracy, or a probability, can be trusted.
namespace trainctl {

/// Wilson's 95% interval, which holds for few examples too.
std::pair<double, double> accuracy_interval(double accuracy, double examples);
/// Such as "92.00% (95% interval 75.0 to 97.8)".
std::string accuracy_text(double accuracy, double examples);

/// A row of features or of logits for each label.
struct LabelledRows {
  std::vector<int> labels;
  std::vector<float> values;

  size_t width() const { return values.size() / labels.size(); }
  std::span<const float> row(size_t index) const {
    return std::span(values).subspan(index * width(), width());
  }
  void add(int label, std::span<const float> row) {
    labels.push_back(label);
    values.insert(values.end(), row.begin(), row.end());
  }
};

std::vector<double> probabilities(std::span<const float> logits, double temperature);

/// The temperature at which the mean probability of the answers is their accuracy, for logits of images that
/// were not trained on. Few images say little, so the result leans towards the `usual` temperature.
double fit_temperature(const LabelledRows& logits, double usual);

/// What a run finds out about its kept model once training is over.
struct FinalScores {
  std::optional<double> temperature;
  std::optional<Metrics> test;
};

}  // namespace trainctl
