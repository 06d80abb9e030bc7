#pragma once

#include <string>

#include "lib/commands/report/statistics.h"

namespace trainctl {

enum class Method { seeds, sampling, paired, unpaired, one_against_many, two_samplings };

/// A sentence for under a table.
const char* describe(Method method);

struct Inference : Estimate {
  Method method = Method::seeds;
  size_t runs = 0;          ///< Of a difference: its pairs, or the runs that are set against the baseline.
  bool is_floored = false;  ///< The seeds alone would give a narrower margin.

  /// A side has one seed, and too few epochs to show how its accuracy swings. The margin is then too narrow.
  bool misses_swings = false;
  /// On both sides, another seed would only repeat the result.
  bool ignores_seed = false;

  bool is_noise() const { return std::abs(value) <= margin; }
};

struct Sample {
  double value = NAN;
  double val_examples = NAN;   ///< If the value is an accuracy.
  std::vector<double> swings;  ///< Then also swings_until its epoch.
  bool ignores_seed = false;   ///< Another seed repeats the run, and is no further evidence.
};

/// One figure of a configuration, from each of its seeds that has it.
class Samples {
 public:
  void add(const std::string& seed, const Sample& sample);

  size_t size() const { return values_.size(); }
  double mean() const { return mean_of(values_); }
  /// Over seeds; with one, by its swings and the validation set's sampling error. For accuracies, neither
  /// this margin nor the next is ever less than the set's size allows, however well the seeds agree.
  Inference infer() const;
  /// Paired by seed, if two or more are shared.
  Inference minus(const Samples& baseline, size_t comparisons = 1) const;

 private:
  Inference over_seeds(const Samples& baseline, size_t comparisons) const;
  /// What the validation set's size alone leaves open, for the mean of these seeds.
  double sampling(size_t comparisons) const;
  /// The same with one seed's swings from epoch to epoch, which several seeds show by themselves.
  double noise(size_t comparisons) const;
  /// A few images, which still count where the normal approximation fails, near 0% and 100%.
  double few_images() const;

  std::vector<std::string> seeds_;
  std::vector<double> values_;
  double val_examples_ = NAN;
  std::vector<double> swings_;
  bool ignores_seed_ = false;
};

}  // namespace trainctl
