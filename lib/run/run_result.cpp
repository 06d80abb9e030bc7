#include "lib/run/run_result.h"

#include <fmt/format.h>

#include <set>

#include "lib/core/error.h"
#include "lib/os/json_file.h"
#include "lib/run/run_folder.h"
#include "lib/text/text.h"
#include "lib/text/units.h"

namespace trainctl {
namespace {

EpochResult epoch_of(const Json& epoch) {
  const auto figure = [&](std::string_view key) {
    const auto found = epoch.find(key);
    return found == epoch.end() || found->is_null() ? NAN : found->get<double>();
  };
  return {epoch.at("time_s"),       figure("train_accuracy"),
          epoch.at("val_accuracy"), figure("train_loss"),
          figure("val_loss"),       figure("data_s"),
          figure("compute_s"),      figure("codec_s"),
          figure("wait_s"),         (figure("push_bytes") + figure("pull_bytes")) / figure("steps"),
          figure("val_examples")};
}

/// The kinds of device, whatever their number and index.
std::string hardware_of(const Json& system) {
  std::set<std::string> kinds;
  for (const std::string name : system.value("devices", Json::array()))
    kinds.insert(name.starts_with("GPU ") ? split(name, ":").back() : name);
  return fmt::format("{}", fmt::join(kinds, " and "));
}

}  // namespace

RunResult read_result(const fs::path& file) {
  try {
    const Json result = read_json_file(file, kMostResultBytes);
    check_format(result.at("format"), kResultFormat, file.string());
    RunResult run{.path = file.filename() == kResultFile ? file.parent_path() : file,
                  .status = result.at("status")};
    if (run.path.empty()) run.path = ".";
    run.error = as_typed(result.value("error", Json("")), "");
    for (const auto& item : result.at("config").items()) {
      if (std::string text = as_typed(item.value(), ""); !text.empty())
        run.config[item.key()] = std::move(text);
    }
    if (const Json data = result.value("dataset", Json::object()); !data.empty()) {
      run.data = fmt::format("{} with {} training and {} validation images", data.value("name", "data"),
                             with_commas(data.value("train_examples", int64_t{0})),
                             with_commas(data.value("val_examples", int64_t{0})));
      run.fingerprint = data.value("fingerprint", "");
    }
    run.hardware = hardware_of(result.value("system", Json::object()));
    run.simulated = result.value("system", Json::object()).value("simulated", false);
    run.global_batch = as_typed(result.value("global_batch_size", Json()), "");
    for (const Json& epoch : result.at("epochs")) run.epochs.push_back(epoch_of(epoch));
    return run;
  } catch (const Json::exception& error) {
    refuse("{} is not a result of trainctl ({}). Pass the folder of a run", file.string(), error.what());
  }
}

}  // namespace trainctl
