#pragma once

#include <map>

#include "lib/base/os/files.h"

namespace trainctl {

/// Has a function of convert.py turn foreign files into ones that trainctl reads, unless the cache has those
/// already. `targets` gives each file the name of what it becomes. Returns the folder of the targets.
fs::path converted_by_python(const std::string& function, const std::map<fs::path, std::string>& targets);

}  // namespace trainctl
