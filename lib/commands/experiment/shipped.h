#pragma once

#include <string>
#include <vector>
#include "lib/base/os/files.h"

namespace trainctl {

/// The folder of the experiments that come with this executable, built or installed.
fs::path shipped_folder();
std::vector<std::string> shipped_experiments();
constexpr const char* kHowToGetShippedExperiments =
    "Install trainctl with `tools/setup --prefix DIR` or from its package, not by copying the executable";

/// The file that `trainctl sweep` was given. A bare name that is no file here means a shipped experiment.
fs::path find_experiment(const std::string& typed);

}  // namespace trainctl
