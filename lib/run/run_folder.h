#pragma once

#include "lib/config/options.h"
#include "lib/os/files.h"

namespace trainctl {

constexpr const char* kResultFile = "result.json";
constexpr const char* kModelFile = "model.safetensors";
constexpr const char* kBestFile = "best.safetensors";
constexpr const char* kResumeFile = "resume.safetensors";
constexpr int kResultFormat = 1;
constexpr size_t kMostResultBytes = size_t{256} << 20;

/// A run's folder, locked against other jobs for as long as this object lives.
class RunFolder {
 public:
  /// Refuses a folder that holds another run. It writes nothing, so it can come before long work.
  static void check_unused(const fs::path& path);

  /// With no --output-dir, makes a new folder in runs/, named after the time, the network and the codec.
  static RunFolder create(const TrainOptions& options);
  static RunFolder reopen(const fs::path& path);

  const fs::path& path() const { return path_; }

 private:
  explicit RunFolder(fs::path path);

  fs::path path_;
  Descriptor lock_;
};

}  // namespace trainctl
