#include "lib/base/os/cache.h"

#include <cmath>

#include "lib/base/core/error.h"
#include "lib/base/core/fingerprint.h"
#include "lib/base/os/locked_folder.h"
#include "lib/base/os/machine.h"

namespace trainctl {

fs::path made_once(const fs::path& folder, const std::function<void(const fs::path& staging)>& fill) {
  if (fs::exists(folder)) return folder;
  const LockedFolder lock(folder.parent_path(), "Set XDG_CACHE_HOME to use another cache", INFINITY);
  if (fs::exists(folder)) return folder;
  const fs::path staging = folder.parent_path() / ("." + folder.filename().string() + ".partial");
  fs::create_directory(staging);
  try {
    fill(staging);
  } catch (const std::exception&) {
    std::error_code holds_something;
    fs::remove(staging, holds_something);
    throw;
  }
  fs::rename(staging, folder);
  return folder;
}

fs::path converted_once(const std::vector<fs::path>& files,
                        const std::function<void(const fs::path& empty)>& convert) {
  uint64_t key = 0;
  for (const fs::path& file : files) {
    const size_t size = InputFile(file).size();
    const std::string identity = fmt::format("{} {} {}", fs::absolute(file).lexically_normal().string(), size,
                                             fs::last_write_time(file).time_since_epoch().count());
    key = fingerprint(bytes_of(identity), key);
  }
  return made_once(cache_directory() / "converted" / hexadecimal(key), [&](const fs::path& staging) {
    fs::remove_all(staging);  // A conversion that was killed cannot be continued.
    fs::create_directory(staging);
    try {
      convert(staging);
    } catch (const std::exception&) {
      fs::remove_all(staging);
      throw;
    }
  });
}

}  // namespace trainctl
