#include "lib/commands/report/verdict.h"

#include <fmt/core.h>

#include <algorithm>

namespace trainctl {
namespace {

constexpr int kMostSeedsAdvised = 100;

}  // namespace

Verdict::Verdict(const Inference& difference, double tolerance, size_t comparisons)
    : difference_(difference) {
  const Inference& d = difference_;
  if (!is_known() || !(d.is_noise() || d.misses_swings)) return;
  // One seed a side says nothing of how far another would fall.
  const double bound = std::ceil(1000 * (std::abs(d.value) + d.margin) - 1e-6) / 10;
  if (d.is_noise() && d.method != Method::two_samplings && bound <= tolerance) {
    equal_within_ = bound;
    return;
  }
  is_inconclusive_ = true;
  if (d.ignores_seed) return;
  // The margin must either come clear of zero, or fit within the tolerance.
  const double wanted = std::max(std::abs(d.value), tolerance / 100 - std::abs(d.value));
  const bool has_spread = d.runs > 1 && !d.is_floored && d.method != Method::one_against_many;
  seeds_to_settle_ = seeds_to_reach(wanted, d.margin, d.runs, has_spread, comparisons, kMostSeedsAdvised);
}

const char* Verdict::word() const {
  return std::isfinite(equal_within_) ? "equal" : is_inconclusive_ ? "inconclusive" : word_for_programs();
}

const char* Verdict::word_for_programs() const {
  if (difference_.is_noise()) return "within noise";
  if (difference_.misses_swings) return "needs seeds";
  return difference_.value > 0 ? "better" : "worse";
}

std::string Verdict::clause(const std::string& baseline) const {
  if (std::isfinite(equal_within_))
    return fmt::format("is as accurate as {}, within {:.1f} points", baseline, equal_within_);
  const std::string gap = fmt::format("ends {:.2f}{} points {} {}", std::abs(points()),
                                      is_known() ? fmt::format(" ± {:.2f}", 100 * difference_.margin) : "",
                                      points() < 0 ? "below" : "above", baseline);
  if (!is_known()) return gap + ", with an unknown margin";
  if (!is_inconclusive_) return gap;
  if (difference_.ignores_seed)
    return gap + ", which is inconclusive: only more validation images would settle it";
  if (seeds_to_settle_ >= kMostSeedsAdvised)
    return fmt::format(
        "{}, which is inconclusive: the runs scatter too much for even {} seeds, so try longer runs", gap,
        kMostSeedsAdvised);
  return fmt::format("{}, which is inconclusive: about {:.0f} seeds of each would settle it", gap,
                     seeds_to_settle_);
}

}  // namespace trainctl
