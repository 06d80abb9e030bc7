#pragma once

#include <string>
#include <vector>
#include "lib/base/os/files.h"

namespace trainctl {

/// A text file as editors save it, in UTF-8, without its BOM, and with any line ending as LF.
std::string read_utf8(const fs::path& path, size_t most_bytes);
/// The trimmed lines of such a file, which is a list of at most 1 MiB.
std::vector<std::string> read_lines(const fs::path& path);

/// Text that was pasted from a web page, or joined from several files, holds blanks that no one sees.
/// No-break spaces become plain ones, and those of no width go.
std::string with_plain_blanks(std::string text);

}  // namespace trainctl
