#pragma once

#include <fstream>

#include "lib/base/os/files.h"
#include "lib/base/text/json.h"

namespace trainctl {

/// A run's figures as TensorBoard scalars, at the number of steps that it has taken by the end of each epoch.
class EventFile {
 public:
  /// Starts a file in `folder` with the epochs so far, in place of any that an earlier start wrote.
  EventFile(const fs::path& folder, const Json& epochs);

  /// TensorBoard follows a file as it grows, so this one is appended to, not replaced.
  void append(const Json& epoch);

 private:
  std::string record_of_epoch(const Json& epoch, double time);

  fs::path path_;
  int64_t steps_ = 0;
  std::ofstream stream_;
};

}  // namespace trainctl
