#pragma once

#include "lib/core/files.h"

namespace trainctl {

constexpr const char* kResultFile = "result.json";
constexpr const char* kModelFile = "model.safetensors";
constexpr const char* kBestFile = "best.safetensors";

/// A run's folder, locked against other jobs for as long as this object lives.
class RunFolder {
 public:
  /// Refuses a folder that holds another run. It writes nothing, so it can come before long work.
  static void check_unused(const fs::path& path);

  /// With an empty `path`, makes a new folder in runs/, named after the time and `label`.
  RunFolder(fs::path path, const std::string& label);

  const fs::path& path() const { return path_; }

 private:
  fs::path path_;
  Descriptor lock_;
};

}  // namespace trainctl
