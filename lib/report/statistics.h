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

/// By Student's t, which needs two values.
Estimate estimate_mean(const std::vector<double>& values);
/// Of the means of two independent samples, a - b, by Welch's t.
Estimate estimate_difference(const std::vector<double>& a, const std::vector<double>& b);
/// Of an accuracy that was measured on this many examples, by the normal approximation.
double sampling_margin(double accuracy, double examples);

}  // namespace trainctl
