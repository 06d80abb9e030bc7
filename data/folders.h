#pragma once

#include <optional>

#include "data/dataset.h"
#include "lib/os/files.h"

namespace trainctl {

/// The folder that holds train/ and val/, or the class folders themselves: `path` or one directly inside it.
std::optional<fs::path> find_class_folders(const fs::path& path);

Data read_class_folders(const fs::path& folder, const DataSpec& spec);

/// Image files, all with label 0. Reading a bad one throws.
std::unique_ptr<Dataset> unlabelled_images(std::vector<std::string> paths);

/// A folder's entries, sorted by name, without hidden ones and what file managers leave behind.
std::vector<fs::directory_entry> visible_entries(const fs::path& folder);

/// Throws BadImage. Reads at most `most` bytes, from the file's start or its end.
Bytes read_image_file(const fs::path& path, size_t most, bool from_end = false);

}  // namespace trainctl
