#pragma once

#include <vector>

namespace trainctl {

/// The likeliest class of one image.
struct Guessed {
  double probability;
  bool is_right;
};

/// The mean gap between probability and accuracy, over 15 bins of equal width that count by their images.
double calibration_error(const std::vector<Guessed>& guesses);

/// What `predict --min-probability` would give.
struct Answered {
  double min_probability, share;
  double accuracy;  ///< Among the answered images; NaN if there is none.
};
Answered answered_from(double min_probability, const std::vector<Guessed>& guesses);
/// At the thresholds that people commonly choose.
std::vector<Answered> answered_by_threshold(const std::vector<Guessed>& guesses);

}  // namespace trainctl
