#pragma once

#include "lib/base/text/json.h"
#include "lib/training/config/resolve.h"
#include "lib/training/record/epoch_report.h"

namespace trainctl {

/// An epoch's time on a link, from a few of its steps.
struct TimedEpoch {
  EpochReport sample;  ///< Of those steps.
  double seconds = 0;
  double margin = 0;  ///< Of a 95% interval, as a share of the seconds.
};

/// Of the 95% interval of the mean of at least two times, as a share of that mean.
double margin_of_mean(std::span<const double> seconds);

/// --project-from: a link changes no weight, so a run on another link has every figure but the times.
class Projection {
 public:
  /// Refuses a source that is unfinished, or that differs from this run in more than its link.
  Projection(const RunConfig& config, const DataSummary& data);

  /// A first guess, good enough to choose how many steps to time.
  double likely_step_seconds() const;
  /// The mean of several timings. Its margin also has how far the source's compute varied, from epoch to
  /// epoch and from then to now, since a few seconds of one job do not show what a machine does in the next.
  TimedEpoch combined(const std::vector<TimedEpoch>& timings) const;
  /// Completes a record that has no epochs yet. For each epoch in turn, `spared` gives the bytes of a whole
  /// save that this job would keep off its link.
  Json record_from(Json record, const TimedEpoch& timed,
                   const std::function<int64_t(const Traffic&, bool ends_run)>& spared) const;

 private:
  /// What the busiest link needs for this traffic, if nothing hides it.
  double link_seconds(double pushed, double pulled) const;

  const RunConfig& config_;
  Json source_;
};

}  // namespace trainctl
