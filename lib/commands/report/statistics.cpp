#include "lib/commands/report/statistics.h"

#include <algorithm>
#include <boost/math/distributions/normal.hpp>
#include <boost/math/distributions/students_t.hpp>
#include <numeric>

namespace trainctl {
namespace {

double upper_quantile(size_t comparisons) { return 1 - 0.025 / static_cast<double>(comparisons); }

double size_of(const std::vector<double>& values) { return static_cast<double>(values.size()); }

double variance_of_mean(const std::vector<double>& values) {
  const double mean = mean_of(values);
  double squares = 0;
  for (const double value : values) squares += (value - mean) * (value - mean);
  return squares / (size_of(values) - 1) / size_of(values);
}

double t_margin(double variance, double degrees, size_t comparisons) {
  // Equal values have no spread, and Welch's degrees of freedom are then undefined.
  if (!(variance > 0) || !(degrees > 0) || std::isinf(variance)) return variance;
  return boost::math::quantile(boost::math::students_t(degrees), upper_quantile(comparisons)) *
         std::sqrt(variance);
}

}  // namespace

double mean_of(const std::vector<double>& values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / size_of(values);
}

double median_of(std::vector<double> values) {
  if (values.empty()) return NAN;
  std::sort(values.begin(), values.end());
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

double least_of(const std::vector<double>& values) {
  return values.empty() ? NAN : *std::min_element(values.begin(), values.end());
}
double greatest_of(const std::vector<double>& values) {
  return values.empty() ? NAN : *std::max_element(values.begin(), values.end());
}

Estimate estimate_mean(const std::vector<double>& values, size_t comparisons) {
  return {mean_of(values),
          values.size() < 2 ? NAN : t_margin(variance_of_mean(values), size_of(values) - 1, comparisons)};
}

Estimate estimate_difference(const std::vector<double>& a, const std::vector<double>& b, size_t comparisons) {
  const double difference = mean_of(a) - mean_of(b);
  if (a.size() < 2 || b.size() < 2) return {difference};
  const double of_a = variance_of_mean(a);
  const double of_b = variance_of_mean(b);
  const double degrees =
      (of_a + of_b) * (of_a + of_b) / (of_a * of_a / (size_of(a) - 1) + of_b * of_b / (size_of(b) - 1));
  return {difference, t_margin(of_a + of_b, degrees, comparisons)};
}

double swing_margin(const std::vector<double>& second_differences, size_t comparisons) {
  if (second_differences.size() < 2) return NAN;
  constexpr double kVariancesInOne = 1 + 4 + 1;  // Of a - 2b + c.
  const double squares = std::inner_product(second_differences.begin(), second_differences.end(),
                                            second_differences.begin(), 0.0);
  return t_margin(squares / size_of(second_differences) / kVariancesInOne, size_of(second_differences),
                  comparisons);
}

int seeds_to_reach(double wanted, double margin, size_t seeds, bool has_spread, size_t comparisons,
                   int most) {
  const auto margin_a_deviation = [&](double count) { return t_margin(1 / count, count - 1, comparisons); };
  const auto now = static_cast<double>(seeds);
  const double normal =
      boost::math::quantile(boost::math::normal(), upper_quantile(comparisons)) / std::sqrt(now);
  const double deviation = margin / (has_spread ? margin_a_deviation(now) : normal);
  int needed = static_cast<int>(seeds) + 1;
  while (needed < most && deviation * margin_a_deviation(needed) > wanted) ++needed;
  return needed;
}

double sampling_margin(double accuracy, double examples, size_t comparisons) {
  return boost::math::quantile(boost::math::normal(), upper_quantile(comparisons)) *
         std::sqrt(accuracy * (1 - accuracy) / examples);
}

}  // namespace trainctl
