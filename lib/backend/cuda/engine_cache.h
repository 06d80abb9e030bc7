#pragma once

#include <optional>
#include <string>
#include <vector>

#include "lib/os/files.h"

namespace trainctl::cuda {

/// Which engine won the timing of each convolution, and which engines have crashed the GPU, a small file
/// each. An entry that cannot be read or written counts as absent.
class EngineCache {
 public:
  struct Choice {
    size_t heuristic = 0;
    size_t rank = 0;
    int64_t engine = 0;
    bool operator==(const Choice&) const = default;
  };

  /// `setting` is all else that the choice depends on: the GPU, the library, the options.
  EngineCache(fs::path folder, std::string setting)
      : folder_(std::move(folder)), setting_(std::move(setting)) {}

  std::optional<Choice> find(const std::vector<int64_t>& signature) const;
  void keep(const std::vector<int64_t>& signature, const Choice& choice) const;

  /// An engine is a direction and a number.
  bool is_barred(int64_t direction, int64_t engine) const { return find({direction, engine}).has_value(); }
  void bar(int64_t direction, int64_t engine) const { keep({direction, engine}, {}); }
  const fs::path& folder() const { return folder_; }

 private:
  fs::path file_of(const std::vector<int64_t>& signature) const;

  fs::path folder_;
  std::string setting_;
};

}  // namespace trainctl::cuda
