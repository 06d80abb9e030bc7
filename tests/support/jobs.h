#pragma once

#include "lib/train/options.h"
#include "tests/support/sandbox.h"

namespace trainctl::testing {

/// Options from "--flag value --switch ...", through resolve_flags.
TrainOptions options_from(const std::string& flags);

/// Trains on a test device, with ranks as threads, into the sandbox's `folder`. Returns result.json.
nlohmann::json train_in_process(const Sandbox& sandbox, const std::string& folder, const std::string& device,
                                const std::string& flags);

/// The largest difference between two checkpoints' tensors.
double largest_difference(const fs::path& a, const fs::path& b);

}  // namespace trainctl::testing
