#pragma once

#include <map>
#include <string>
#include <vector>

#include "lib/core/files.h"

namespace trainctl {

struct EpochResult {
  double seconds = 0;
  double val_accuracy = 0;
  double bytes_per_step = 0;
};

/// The part of a result.json that comparisons use.
struct RunResult {
  fs::path folder;
  std::string status;
  std::map<std::string, std::string> config;
  std::vector<EpochResult> epochs;
};

/// `path` is a result.json, a run's folder, or a folder of such folders.
std::vector<RunResult> read_results(const fs::path& path);

}  // namespace trainctl
