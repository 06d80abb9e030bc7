#include "data/conversion.h"

#include "lib/base/core/error.h"
#include "lib/base/os/cache.h"
#include "lib/base/os/child.h"
#include "lib/base/text/terminal.h"
#include "lib/base/text/text.h"

namespace trainctl {
namespace {

constexpr const char* kConvertScript =
#include "convert.inc"
    ;

}  // namespace

fs::path converted_by_python(const std::string& function, const std::map<fs::path, std::string>& targets) {
  std::vector<fs::path> files;
  for (const auto& entry : targets) files.push_back(entry.first);
  const std::string first = files.front().string();
  return converted_once(files, [&](const fs::path& folder) {
    tell(fmt::format("converting {}{} into the cache\n", printable(first),
                     files.size() > 1 ? " and the files beside it" : ""));
    std::vector<std::string> command{"python3", "-B", "-c", kConvertScript, function, folder};
    for (const auto& [file, target] : targets) command.insert(command.end(), {file, target});
    const Finished end = run_to_end(command);
    if (end.status == kCouldNotExecute) refuse("reading {} needs python3 on the PATH. Install it", first);
    if (end.status == kExitUsage) refuse("{}", printable(trimmed(end.output)));
    if (end.status != 0)
      fail("cannot convert {}: {}", first,
           end.signal != 0 ? fmt::format("python3 was killed by signal {}", end.signal)
                           : printable(split(trimmed(end.errors), "\n").back()));
  });
}

}  // namespace trainctl
