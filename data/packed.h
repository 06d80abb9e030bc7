#pragma once

#include <optional>

#include "lib/base/os/files.h"

// Images inside archives, WebDataset's shards and parquet files.
namespace trainctl {

/// By the file's name.
bool is_packed_data(const fs::path& file);

/// A folder of the cache with the images that are packed in these files from under `top`, and with their
/// lists of labels. Nothing if no file is packed.
std::optional<fs::path> unpacked_data(const fs::path& top, const std::vector<fs::path>& files);

}  // namespace trainctl
