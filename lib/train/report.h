#pragma once

#include "lib/dist/store.h"

namespace trainctl {

/// One worker's epoch. It is sent to rank 0 as it lies in memory.
struct EpochReport {
  Metrics train, val;
  int64_t steps = 0;
  double seconds = 0;
  double val_seconds = 0;
  double data_seconds = 0;
  StoreReport store;
};

/// Counts are summed and times averaged.
inline EpochReport combine(const std::vector<EpochReport>& reports) {
  const auto count = static_cast<double>(reports.size());
  EpochReport all{.steps = reports.front().steps};
  for (const EpochReport& report : reports) {
    all.train += report.train;
    all.val += report.val;
    all.seconds += report.seconds / count;
    all.val_seconds += report.val_seconds / count;
    all.data_seconds += report.data_seconds / count;
    all.store.codec_seconds += report.store.codec_seconds / count;
    all.store.wait_seconds += report.store.wait_seconds / count;
    all.store.traffic.pushed += report.store.traffic.pushed;
    all.store.traffic.pulled += report.store.traffic.pulled;
  }
  return all;
}

}  // namespace trainctl
