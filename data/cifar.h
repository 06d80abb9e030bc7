#pragma once

#include <optional>

#include "data/dataset.h"
#include "lib/core/files.h"

namespace trainctl {

/// The folder of CIFAR-10's binary files, if that is `path` or directly inside it. Refuses the pickled
/// version.
std::optional<fs::path> find_cifar10(const fs::path& path);

Data read_cifar10(const fs::path& folder, const DataSpec& spec);

}  // namespace trainctl
