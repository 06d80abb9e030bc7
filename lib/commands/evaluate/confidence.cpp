#include "lib/commands/evaluate/confidence.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace trainctl {

double calibration_error(const std::vector<Guessed>& guesses) {
  constexpr int kBins = 15;
  std::array<double, kBins> gaps{};
  for (const auto& [probability, is_right] : guesses)
    gaps.at(std::clamp(static_cast<int>(probability * kBins), 0, kBins - 1)) +=
        probability - (is_right ? 1 : 0);
  double sum = 0;
  for (const double gap : gaps) sum += std::abs(gap);
  return sum / static_cast<double>(guesses.size());
}

Answered answered_from(double min_probability, const std::vector<Guessed>& guesses) {
  double answered = 0, right = 0;
  for (const Guessed& guess : guesses) {
    if (guess.probability < min_probability) continue;
    ++answered;
    right += guess.is_right ? 1 : 0;
  }
  return {min_probability, answered / static_cast<double>(guesses.size()),
          answered > 0 ? right / answered : NAN};
}

std::vector<Answered> answered_by_threshold(const std::vector<Guessed>& guesses) {
  std::vector<Answered> rows;
  for (const double threshold : {0.0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99})
    rows.push_back(answered_from(threshold, guesses));
  return rows;
}

}  // namespace trainctl
