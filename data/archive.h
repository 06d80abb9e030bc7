#pragma once

#include <functional>
#include <optional>

#include "lib/base/os/files.h"

// zip and tar files, with any compression.
namespace trainctl {

/// By the file's name.
bool is_archive(const fs::path& file);
/// "train.tar.gz" as "train".
std::string stem_of_archive(const fs::path& file);

/// Given an entry's path in an archive, and whether it is a plain file, returns its path from the folder that
/// it is unpacked into, or nothing to leave it out.
using Placing = std::function<std::optional<fs::path>(const fs::path& stored, bool is_file)>;

/// Writes the archive's files into `folder`. Refuses an archive that is cut or damaged, that places a file
/// outside the folder or holds a symbolic link, or that unpacks past the limit.
void unpack(
    const fs::path& archive, const fs::path& folder,
    const Placing& place = [](const fs::path& stored, bool) { return stored; });

/// A file's content, which may be compressed, as by gzip.
Bytes read_uncompressed(const fs::path& file, size_t most_bytes);

}  // namespace trainctl
