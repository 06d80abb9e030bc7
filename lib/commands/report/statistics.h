#pragma once

#include <cmath>
#include <vector>

namespace trainctl {

/// A figure, and half the width of its 95% interval. Either may be unknown, which is NaN.
struct Estimate {
  double value = NAN;
  double margin = NAN;
};

/// These four give NaN for no values.
double mean_of(const std::vector<double>& values);
double median_of(std::vector<double> values);
double least_of(const std::vector<double>& values);
double greatest_of(const std::vector<double>& values);

// With several comparisons, each margin is widened by Bonferroni's rule, so that all hold at once.
/// By Student's t, which needs two values.
Estimate estimate_mean(const std::vector<double>& values, size_t comparisons = 1);
/// Of the means of two independent samples, a - b, by Welch's t.
Estimate estimate_difference(const std::vector<double>& a, const std::vector<double>& b,
                             size_t comparisons = 1);
/// How far one value of a smooth series may lie off its course, from the series' second differences around
/// it. NaN for fewer than two of those.
double swing_margin(const std::vector<double>& second_differences, size_t comparisons = 1);
/// How many seeds would shrink a margin to `wanted`, up to `most`. The margin is of `seeds` now, by Student's
/// t if `has_spread`, and else by the normal distribution.
int seeds_to_reach(double wanted, double margin, size_t seeds, bool has_spread, size_t comparisons, int most);
/// Of an accuracy that was measured on this many examples, by the normal approximation.
double sampling_margin(double accuracy, double examples, size_t comparisons = 1);

}  // namespace trainctl
