#include "lib/commands/report/timing.h"

#include "lib/commands/report/run_figures.h"

namespace trainctl {
namespace {

/// The first epoch is often slower, so two say little of the spread.
constexpr size_t kFewestEpochs = 3;

std::vector<double> logarithms(std::vector<double> values) {
  for (double& value : values) value = std::log(value);
  return values;
}

}  // namespace

Timing::Timing(const Column& column) {
  double squares = 0;
  for (const RunResult* run : summarized_runs(column)) {
    std::vector<double> epochs = series_of(*run, &EpochResult::wall_seconds);
    if (epochs.empty()) continue;
    medians_.push_back(median_of(epochs));
    samples_ = std::move(epochs);
    if (run->is_projected()) squares += run->projection_margin * run->projection_margin;
  }
  if (medians_.size() > 1 || samples_.size() < kFewestEpochs) samples_ = medians_;
  if (squares > 0) projection_margin_ = std::sqrt(squares) / static_cast<double>(medians_.size());
}

// Several seeds' spread includes the error of their projections. One run's projected epochs have no spread.
Estimate Timing::seconds() const {
  const double mean = mean_of(medians_);
  return {mean, std::max(estimate_mean(samples_).margin, projection_margin_ * mean)};
}

Ratio Timing::speedup_over(const Timing& baseline, size_t comparisons) const {
  const double ratio = mean_of(baseline.medians_) / mean_of(medians_);
  const double margin =
      std::max(estimate_difference(logarithms(baseline.samples_), logarithms(samples_), comparisons).margin,
               std::hypot(projection_margin_, baseline.projection_margin_));
  return {ratio, ratio * std::exp(-margin), ratio * std::exp(margin)};
}

}  // namespace trainctl
