#pragma once

#include <optional>
#include <string>
#include <vector>

#include "lib/core/files.h"

namespace trainctl::cuda {

/// Which engine won the timing of each convolution, a small file each. It only saves time, so an entry that
/// cannot be read or written counts as absent.
class EngineCache {
 public:
  struct Choice {
    size_t heuristic = 0;
    size_t rank = 0;
    bool operator==(const Choice&) const = default;
  };

  /// `setting` is all else that the choice depends on: the GPU, the library, the options.
  EngineCache(fs::path folder, std::string setting)
      : folder_(std::move(folder)), setting_(std::move(setting)) {}

  std::optional<Choice> find(const std::vector<int64_t>& signature) const;
  void keep(const std::vector<int64_t>& signature, const Choice& choice) const;

 private:
  fs::path file_of(const std::vector<int64_t>& signature) const;

  fs::path folder_;
  std::string setting_;
};

}  // namespace trainctl::cuda
