#pragma once

#include "lib/commands/report/samples.h"

namespace trainctl {

/// What a difference in accuracy from the baseline comes to.
class Verdict {
 public:
  /// A difference counts as none if its whole interval lies within `tolerance` points of zero.
  Verdict(const Inference& difference, double tolerance, size_t comparisons);

  bool is_known() const { return std::isfinite(difference_.margin); }
  double points() const { return 100 * difference_.value; }
  /// "better", "worse", "equal" or "inconclusive".
  const char* word() const;
  /// The word of CSV and JSON, which does not tell "equal" from "inconclusive".
  const char* word_for_programs() const;
  /// In points, or NaN unless it is equal.
  double equal_within() const { return equal_within_; }
  /// Of each configuration; NaN unless it is inconclusive, and seeds can help.
  double seeds_to_settle() const { return seeds_to_settle_; }
  /// Such as "ends 1.20 ± 0.40 points below BASELINE".
  std::string clause(const std::string& baseline) const;

 private:
  Inference difference_;
  bool is_inconclusive_ = false;
  double equal_within_ = NAN, seeds_to_settle_ = NAN;
};

}  // namespace trainctl
