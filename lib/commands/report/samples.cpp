#include "lib/commands/report/samples.h"

#include <map>

namespace trainctl {

const char* describe(Method method) {
  switch (method) {
    case Method::seeds: return "Figures are means over seeds, and intervals are Student's t.";
    case Method::sampling:
      return "With one seed, the interval covers the validation set's sampling error and, from the fourth "
             "epoch on, "
             "the accuracy's swings between epochs. Another seed may differ by more.";
    case Method::paired: return "Differences are paired by seed.";
    case Method::unpaired:
      return "Where fewer than two seeds are shared, a difference's interval is Welch's.";
    case Method::one_against_many:
      return "One seed is set against several by the interval in which another of theirs would fall.";
    case Method::two_samplings:
      return "Between single seeds, a difference's interval combines their two intervals.";
  }
  return "";
}

void Samples::add(const std::string& seed, const Sample& sample) {
  if (!std::isfinite(sample.value)) return;
  seeds_.push_back(seed);
  values_.push_back(sample.value);
  val_examples_ = sample.val_examples;
  swings_ = sample.swings;
  ignores_seed_ = sample.ignores_seed;
}

double Samples::sampling(size_t comparisons) const {
  return sampling_margin(mean(), val_examples_ * static_cast<double>(ignores_seed_ ? 1 : size()),
                         comparisons);
}

double Samples::noise(size_t comparisons) const {
  const double swing = size() == 1 ? swing_margin(swings_, comparisons) : NAN;
  if (std::isnan(swing)) return sampling(comparisons);
  return std::hypot(swing, std::fmax(sampling(comparisons), 0));
}

double Samples::few_images() const {
  constexpr double kRuleOfThree = 3;
  return kRuleOfThree / val_examples_;
}

// std::fmax passes over a bound that is unknown.
Inference Samples::infer() const {
  if (size() == 0) return {};
  Inference own{estimate_mean(values_), size() > 1 ? Method::seeds : Method::sampling};
  const double floor = std::fmax(noise(1), few_images());
  own.is_floored = size() > 1 && floor > own.margin;
  own.margin = std::fmax(own.margin, floor);
  return own;
}

Inference Samples::minus(const Samples& baseline, size_t comparisons) const {
  if (size() == 0 || baseline.size() == 0) return {};
  Inference difference = over_seeds(baseline, comparisons);
  const bool has_seeds = difference.method != Method::two_samplings;
  const double combined = has_seeds ? std::hypot(sampling(comparisons), baseline.sampling(comparisons))
                                    : std::hypot(noise(comparisons), baseline.noise(comparisons));
  const double floor = std::fmax(combined, few_images() + baseline.few_images());
  difference.ignores_seed = ignores_seed_ && baseline.ignores_seed_;
  difference.misses_swings = !has_seeds && !difference.ignores_seed &&
                             std::isnan(swing_margin(swings_) + swing_margin(baseline.swings_));
  difference.is_floored = floor > difference.margin;
  difference.margin = std::fmax(difference.margin, floor);
  return difference;
}

Inference Samples::over_seeds(const Samples& baseline, size_t comparisons) const {
  std::map<std::string, double> theirs;
  for (size_t i = 0; i < baseline.size(); ++i) theirs[baseline.seeds_[i]] = baseline.values_[i];
  std::vector<double> differences;
  for (size_t i = 0; i < size(); ++i) {
    if (const auto found = theirs.find(seeds_[i]); found != theirs.end())
      differences.push_back(values_[i] - found->second);
  }
  if (differences.size() > 1)
    return {estimate_mean(differences, comparisons), Method::paired, differences.size()};
  if (size() > 1 && baseline.size() > 1)
    return {estimate_difference(values_, baseline.values_, comparisons), Method::unpaired, size()};
  if (size() > 1 || baseline.size() > 1) {
    const std::vector<double>& many = size() > 1 ? values_ : baseline.values_;
    return {{mean() - baseline.mean(), estimate_mean(many, comparisons).margin * std::sqrt(many.size() + 1)},
            Method::one_against_many,
            size()};
  }
  return {{mean() - baseline.mean()}, Method::two_samplings, size()};
}

}  // namespace trainctl
