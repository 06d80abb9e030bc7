#pragma once

#include "data/dataset.h"
#include "lib/base/os/files.h"

namespace trainctl {

/// The IDX files of MNIST and of the sets in its form, plain or compressed, if they are among `files`.
std::optional<Data> read_mnist(const std::vector<fs::path>& files, const DataSpec& spec);

}  // namespace trainctl
