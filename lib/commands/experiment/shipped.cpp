#include "lib/commands/experiment/shipped.h"

#include <fmt/ranges.h>
#include <algorithm>
#include "lib/base/core/error.h"
#include "lib/base/os/child.h"
#include "lib/base/text/text.h"
#include "lib/commands/experiment/experiment.h"

namespace trainctl {

fs::path shipped_folder() {
  const fs::path programs = fs::path(own_executable()).parent_path();
  const fs::path in_build = programs / "experiments";
  return fs::weakly_canonical(fs::is_directory(in_build) ? in_build
                                                         : programs / TRAINCTL_INSTALLED_EXPERIMENTS);
}

std::vector<std::string> shipped_experiments() {
  std::vector<std::string> names;
  std::error_code not_installed;
  for (const fs::directory_entry& entry : fs::directory_iterator(shipped_folder(), not_installed)) {
    if (entry.path().extension() == ".json") names.push_back(entry.path().stem());
  }
  std::sort(names.begin(), names.end());
  return names;
}

fs::path find_experiment(const std::string& typed) {
  std::error_code unreadable;  // Whoever opens it will say so.
  const bool exists = fs::exists(typed, unreadable);
  if (unreadable || (exists && !fs::is_directory(typed))) return typed;
  const fs::path path = typed;
  if (!typed.empty() && fs::exists(path / kResolvedFile, unreadable)) return path / kResolvedFile;
  const std::vector<std::string> names = shipped_experiments();
  const std::string name = path.extension() == ".json" ? path.stem() : path.filename();
  if (!path.has_parent_path() && std::count(names.begin(), names.end(), name) > 0)
    return shipped_folder() / (name + ".json");
  const std::string cause = typed.empty() ? "sweep needs an experiment" : typed + " is not a file";
  if (names.empty())
    refuse(
        "{}, and the shipped experiments are not in {}. {}. Or pass an experiment file or a sweep's folder",
        cause, shipped_folder().string(), kHowToGetShippedExperiments);
  refuse("{}.{} Pass an experiment file, a sweep's folder, or the name of a shipped one: {}", cause,
         typed.empty() ? "" : suggestion(name, names), fmt::join(names, ", "));
}

}  // namespace trainctl
