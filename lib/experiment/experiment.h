#pragma once

#include "lib/config/json_settings.h"
#include "lib/report/manifest.h"

namespace trainctl {

constexpr size_t kMostExperimentBytes = size_t{1} << 20;
constexpr size_t kMostSweepRuns = 10'000;

struct PlannedRun {
  std::string name;    ///< Of its configuration.
  std::string folder;  ///< Within the sweep's.
  Settings settings;

  /// Such as "gc-type=1bit, seed 2".
  std::string label() const;
};

struct Experiment {
  std::string name;
  CompareOptions compare;
  /// Seed by seed, so that a sweep cut short still compares like with like.
  std::vector<PlannedRun> runs;
};

/// `overrides` are KEY=VALUE, and win over all of the file.
Experiment read_experiment(const fs::path& file, const std::vector<std::string>& overrides);

/// Safe as one part of a path. A name that loses letters on the way gets a checksum.
std::string folder_name_for(const std::string& name);

}  // namespace trainctl
