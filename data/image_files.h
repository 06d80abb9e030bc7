#pragma once

#include <set>

#include "lib/base/image/decode.h"
#include "lib/base/os/files.h"

// Finding and reading image files.
namespace trainctl {

/// A folder's entries, sorted by name, without hidden ones and what file managers leave behind.
std::vector<fs::directory_entry> visible_entries(const fs::path& folder);
std::vector<fs::path> subfolders(const fs::path& folder);

struct FoundImages {
  std::vector<std::string> paths;  ///< From the folder that was searched.
  std::vector<std::string> other_files;
};
/// At any depth, in the order of their names. It stops at `most`, and does not enter the folders of `passed`,
/// which are paths from `folder`.
FoundImages images_under(const fs::path& folder, size_t most = SIZE_MAX,
                         const std::set<fs::path>& passed = {});

/// Whether the file's name says that it may be a list of images.
bool is_named_as_list(const fs::path& file);

/// Throws BadImage. Reads at most `most` bytes, from the file's start or its end.
Bytes read_image_file(const fs::path& path, size_t most, bool from_end = false);

}  // namespace trainctl
