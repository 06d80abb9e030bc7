#include "lib/training/record/scores.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace trainctl {

std::pair<double, double> accuracy_interval(double accuracy, double examples) {
  constexpr double kZ = 1.959964;
  const double pull = kZ * kZ / examples;
  const double centre = (accuracy + pull / 2) / (1 + pull);
  const double half = std::sqrt(pull * accuracy * (1 - accuracy) + pull * pull / 4) / (1 + pull);
  return {std::max(0.0, centre - half), std::min(1.0, centre + half)};
}

std::string accuracy_text(double accuracy, double examples) {
  const auto [low, high] = accuracy_interval(accuracy, examples);
  return fmt::format("{:.2f}% (95% interval {:.1f} to {:.1f})", 100 * accuracy, 100 * low, 100 * high);
}

std::vector<double> probabilities(std::span<const float> logits, double temperature) {
  const double largest = *std::max_element(logits.begin(), logits.end());
  std::vector<double> shares(logits.size());
  std::transform(logits.begin(), logits.end(), shares.begin(),
                 [&](double logit) { return std::exp((logit - largest) / temperature); });
  const double total = std::accumulate(shares.begin(), shares.end(), 0.0);
  for (double& share : shares) share /= total;
  return shares;
}

double fit_temperature(const LabelledRows& logits, double usual) {
  constexpr double kWidestFactor = 20, kImagesThatTheUsualCountsFor = 30;
  constexpr int kHalvings = 20;
  const auto images = static_cast<double>(logits.labels.size());
  double right = 0;
  for (size_t i = 0; i < logits.labels.size(); ++i) {
    const std::span<const float> row = logits.row(i);
    right += std::ranges::max_element(row) - row.begin() == logits.labels[i] ? 1 : 0;
  }
  // By Laplace's rule, a few images that are all answered rightly do not make every answer certain.
  const double accuracy = (right + 1) / (images + 2);
  // Matching the mean, in place of the least cross-entropy, keeps a few wrong labels from flattening every
  // answer.
  double low = 1 / kWidestFactor, high = kWidestFactor;
  for (int halving = 0; halving < kHalvings; ++halving) {
    const double middle = std::sqrt(low * high);
    double confidence = 0;
    for (size_t i = 0; i < logits.labels.size(); ++i)
      confidence += std::ranges::max(probabilities(logits.row(i), middle));
    (confidence / images > accuracy ? low : high) = middle;
  }
  const double trust = images / (images + kImagesThatTheUsualCountsFor);
  return std::round(1000 * std::pow(low, trust) * std::pow(usual, 1 - trust)) / 1000;
}

}  // namespace trainctl
