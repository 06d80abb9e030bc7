#pragma once

#include "lib/base/text/json.h"
#include "lib/training/record/run_result.h"

namespace trainctl {

/// Where the time of a run's epochs went, as shares of it.
struct Diagnosis {
  double data = 0;
  double compute = 0;
  double codec = 0;
  double network = 0;
  double slower_workers = 0;
  double validation = 0;
  double saving = 0;

  /// "data", "compute", "network" or "saving".
  std::string bound() const;
  Json to_json() const;
  std::string to_text(const std::string& gc_type, int sync_every = 1) const;
};

Diagnosis diagnose(const std::vector<EpochResult>& epochs);

}  // namespace trainctl
