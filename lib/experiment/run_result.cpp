#include "lib/experiment/run_result.h"

#include <algorithm>

#include "lib/core/error.h"
#include "lib/train/json.h"
#include "lib/train/run_folder.h"

namespace trainctl {
namespace {

RunResult read_result(const fs::path& file) {
  try {
    const Json result = parse_json(text_of(read_file(file, kMostResultBytes)), file.string());
    if (result.at("format") != 1)
      refuse("{} has format {}. Read it with a newer trainctl", file.string(), result["format"].dump());
    RunResult run{file.parent_path(), result.at("status"), {}, {}};
    for (const auto& item : result.at("config").items()) {
      run.config[item.key()] =
          item.value().is_string() ? item.value().get<std::string>() : item.value().dump();
    }
    for (const Json& epoch : result.at("epochs")) {
      const double bytes = epoch.at("push_bytes").get<double>() + epoch.at("pull_bytes").get<double>();
      run.epochs.push_back(
          {epoch.at("time_s"), epoch.at("val_accuracy"), bytes / epoch.at("steps").get<double>()});
    }
    return run;
  } catch (const Json::exception& error) {
    refuse("{} is not a result of trainctl ({}). Pass the folder of a run", file.string(), error.what());
  }
}

}  // namespace

std::vector<RunResult> read_results(const fs::path& path) {
  if (!fs::is_directory(path)) return {read_result(path)};
  if (fs::exists(path / kResultFile)) return {read_result(path / kResultFile)};
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(path)) {
    if (fs::exists(entry.path() / kResultFile)) files.push_back(entry.path() / kResultFile);
  }
  if (files.empty()) refuse("{} holds no {}. Pass the --output-dir of a run", path.string(), kResultFile);
  std::sort(files.begin(), files.end());
  std::vector<RunResult> runs(files.size());
  std::transform(files.begin(), files.end(), runs.begin(), read_result);
  return runs;
}

}  // namespace trainctl
