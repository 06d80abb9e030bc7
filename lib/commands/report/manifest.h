#pragma once

#include <optional>

#include "lib/base/os/files.h"

namespace trainctl {

constexpr const char* kManifestFile = "sweep.json";

/// What `compare` shows.
struct CompareOptions {
  std::vector<int> epochs;
  std::string baseline;
  std::string target_accuracy;
  std::string best_over;
  std::vector<std::string> figures;  ///< --columns.
  double equal_within = 0;           ///< In points; 0 leaves it to the default.
  std::vector<std::string> labels;
};

/// sweep.json: the runs of a sweep, in its order, with the names of their columns.
struct Manifest {
  struct Run {
    std::string folder;
    std::string name;
    /// Why it last failed, if it did. A run can fail before it has a result.json.
    std::string error;
  };

  std::string name;
  CompareOptions compare;
  std::vector<Run> runs;

  /// Nothing if the folder has none.
  static std::optional<Manifest> read(const fs::path& folder);
  void write(const fs::path& folder) const;
};

}  // namespace trainctl
