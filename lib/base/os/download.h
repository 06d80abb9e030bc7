#pragma once

#include <map>
#include <string>

#include "lib/base/os/files.h"

namespace trainctl {

struct Source {
  std::string url;
  std::string token;  ///< Sent as a bearer token, and not on to another host that a redirect names.
};

struct Transfer {
  enum class End { done, bad_url, too_large, cannot_resume, failed };
  End end = End::done;
  long status = 0;  ///< HTTP's.
  std::string cause;
  /// By their names in lower case. Among redirects, the first value of each name stays.
  std::map<std::string, std::string> headers;
};

/// Asks for the headers alone.
Transfer ask_about(const Source& source);

/// Appends the rest of the source to what `path` already holds, and shows the progress on standard error.
Transfer download(const Source& source, const fs::path& path, int64_t most_bytes);

}  // namespace trainctl
