#include "lib/experiment/config_file.h"

#include <array>

#include "lib/config/user_json.h"
#include "lib/core/error.h"
#include "lib/experiment/experiment.h"
#include "lib/run/record.h"
#include "lib/run/run_folder.h"
#include "lib/text/text.h"

namespace trainctl {
namespace {

/// The recorded options that were resolved from a flag, and so must be resolved anew if it is typed.
constexpr std::array<std::pair<std::string_view, std::string_view>, 7> kFollowers{
    {{"gc-type", "gc-threshold gc-pull gc-rank gc-ratio gc-warmup-epochs"},
     {"kv-store", "num-servers max-staleness"},
     {"lr-schedule", "lr-step-epochs lr-factor"},
     {"network num-layers", "network growth-rate"},
     {"dataset data-dir data-train", "dataset data-dir data-train data-val num-classes"},
     {"kv-store num-workers gpus num-gpus cpu-replicas hostfile", "threads data-nthreads"},
     {"num-workers gpus num-gpus cpu-replicas accumulate batch-size device-batch-size global-batch-size",
      "bn-group"}}};

Settings settings_of_run(const Json& result, const Settings& typed, const fs::path& file) {
  check_format(result.at("format"), kResultFormat, file.string());
  const Json defaults = config_of({});
  Json chosen = Json::object();
  for (const auto& item : result.at("config").items()) {
    // A recorded default was not typed, and some flags are refused beside others only if they are.
    const bool is_default = item.value() == defaults.value(item.key(), Json());
    if (!is_default &&
        !has_word("output-dir resume trace num-layers batch-size device-batch-size", item.key()))
      chosen[item.key()] = item.value();
  }
  const Settings recorded = settings_of(chosen, {file.string(), {}});
  Settings settings = recorded;
  for (const auto& [key, values] : typed) {
    if (recorded.contains(key) && recorded.at(key) == values) continue;
    for (const auto& rule : kFollowers) {
      if (has_word(rule.first, key))
        std::erase_if(settings, [&](const auto& entry) { return has_word(rule.second, entry.first); });
    }
  }
  return settings;
}

}  // namespace

TrainOptions with_config_file(const TrainOptions& typed, const fs::path& path) {
  if (path.empty()) return typed;
  const bool is_result = fs::is_directory(path) || path.filename() == kResultFile;
  const fs::path file = fs::is_directory(path) ? path / kResultFile : path;
  const Json json = read_user_json(file, is_result ? kMostResultBytes : kMostExperimentBytes);
  Settings on_top;
  for (const auto& [flag, value] : typed.given) on_top[flag.substr(2)].push_back(value);

  Settings from_file;
  if (json.contains("format") && json.contains("config") && json["config"].is_object()) {
    from_file = settings_of_run(json, on_top, file);
  } else if (json.contains("base") || json.contains("grid") || json.contains("runs") ||
             json.contains("seeds")) {
    const Experiment experiment = read_experiment(file, {});
    if (experiment.runs.size() > 1)
      refuse("--config {} describes {} runs. Use `trainctl sweep` for it", file.string(),
             experiment.runs.size());
    from_file = experiment.runs.front().settings;
  } else {
    from_file = settings_of(json, {file.string(), file.parent_path()});
    for (const char* key : {"output-dir", "trace"}) {
      for (std::string& value : from_file[key]) value = file.parent_path() / value;
    }
  }
  return options_of(overlaid(from_file, on_top));
}

}  // namespace trainctl
