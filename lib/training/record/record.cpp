#include "lib/training/record/record.h"

#include <fmt/ranges.h>

#include <set>

#include "lib/base/os/json_file.h"
#include "lib/base/text/text.h"
#include "lib/base/text/units.h"
#include "lib/training/config/choice.h"
#include "lib/training/config/migration.h"
#include "lib/training/config/recorded.h"
#include "lib/training/record/run_folder.h"

namespace trainctl {
namespace {

using E = EpochResult;
constexpr std::array<EpochKey, 26> kEpochKeys{{
    {"epoch", &E::epoch, true},
    {"lr", &E::rate},
    {"steps", &E::steps, true},
    {"train_examples", &E::train_examples, true},
    {"val_examples", &E::val_examples, true},
    {"train_loss", &E::train_loss},
    {"train_accuracy", &E::train_accuracy},
    {"val_loss", &E::val_loss},
    {"val_accuracy", &E::val_accuracy},
    {"val_balanced_accuracy", &E::val_balanced_accuracy},
    {"time_s", &E::seconds},
    {"images_per_s", &E::images_per_second},
    {"val_time_s", &E::val_seconds},
    {"wall_s", &E::wall_seconds},
    {"data_s", &E::data_seconds},
    {"compute_s", &E::compute_seconds},
    {"codec_s", &E::codec_seconds},
    {"wait_s", &E::wait_seconds},
    {"network_s", &E::network_seconds},
    {"push_bytes", &E::push_bytes, true},
    {"pull_bytes", &E::pull_bytes, true},
    {"other_bytes", &E::other_bytes, true},
    {"gc_error", &E::codec_error},
    {"train_top_k_accuracy", &E::train_top_k_accuracy},
    {"val_top_k_accuracy", &E::val_top_k_accuracy},
    {"skipped_images", &E::skipped_images, true},
}};

Json json_of(const EpochResult& epoch) {
  Json json;
  for (const auto& [name, figure, is_whole] : kEpochKeys) {
    if (!std::isnan(epoch.*figure))
      json[name] = is_whole ? Json(static_cast<int64_t>(epoch.*figure)) : Json(epoch.*figure);
  }
  return json;
}

EpochResult epoch_of(const Json& json) {
  EpochResult epoch;
  for (const auto& [name, figure, is_whole] : kEpochKeys) {
    const bool is_required = figure == &E::seconds || figure == &E::val_accuracy;
    if ((is_required || json.contains(name)) && !json.at(name).is_null()) epoch.*figure = json[name];
  }
  epoch.bytes_per_step =
      (epoch.push_bytes + epoch.pull_bytes + std::fmax(0, epoch.other_bytes)) / epoch.steps;
  return epoch;
}

/// The kinds of device, whatever their number and index.
std::string hardware_of(const Json& system) {
  std::set<std::string> kinds;
  for (const std::string name : system.value("devices", Json::array()))
    kinds.insert(name.starts_with("GPU ") ? split(name, ":").back() : name);
  return fmt::format("{}", fmt::join(kinds, " and "));
}

void set_status_of(Json& record, const std::string& status, const std::string& error) {
  record["status"] = status;
  if (!error.empty()) record["error"] = error;
}

/// An entry of `layouts`, which begins after so many epochs and further steps.
Json layout_in(const Json& record, size_t epochs, int64_t steps) {
  Json layout{{"after_epochs", epochs}, {"after_steps", steps}};
  for (const char* key :
       {"kv-store", "num-workers", "num-servers", "device-batch-size", "shares", "bn-group"})
    layout[key] = record.at("config").value(key, Json());
  layout["hosts"] = record.value("system", Json::object()).value("hosts", Json::array());
  return layout;
}

}  // namespace

std::span<const EpochKey> epoch_keys() { return kEpochKeys; }

RunRecord::RunRecord(const RunConfig& config, const DataSummary& data, int64_t parameters, Json system)
    : json_{{"format", kResultFormat},
            {"status", "running"},
            {"error", nullptr},
            {"config", config_of(config)},
            {"typed", config.typed.value_or(std::vector<std::string>{})},
            {"system", std::move(system)},
            {"dataset",
             {{"name", data.name},
              {"train_examples", data.train_examples},
              {"val_examples", data.val_examples},
              {"classes", data.class_names.size()},
              {"skipped_images", data.skipped_images},
              {"fingerprint", data.fingerprint},
              {"content", data.content}}},
            {"parameters", parameters},
            {"global_batch_size", config.layout.global_batch},
            {"best_epoch", nullptr},
            {"epochs", Json::array()}} {
  if (!config.typed) json_.erase("typed");
  json_["layouts"] = Json::array({layout_in(json_, 0, 0)});
  if (!config.before_choice.empty()) json_[kChosenKey] = chosen_of(config);
  if (config.optimizer.sampled_classes > 0) json_["sampled_classes"] = config.optimizer.sampled_classes;
  if (!config.model.init_fingerprint.empty())
    json_["init_weights_fingerprint"] = config.model.init_fingerprint;
  if (!config.model.network_fingerprint.empty())
    json_["network_fingerprint"] = config.model.network_fingerprint;
  if (const Json checksum = plugin_checksum(config); !checksum.is_null()) json_["plugin_sha256"] = checksum;
}

void RunRecord::continue_from(const Json& saved, int64_t steps) {
  json_["layouts"] = saved.value("layouts", Json::array({layout_in(saved, 0, 0)}));
  if (layout_in(saved, 0, 0) != layout_in(json_, 0, 0))
    json_["layouts"].push_back(layout_in(json_, saved.at("epochs").size(), steps));
  for (const char* key : {"best_epoch", "epochs"}) json_[key] = saved.at(key);
  for (const char* key :
       {"fit_s", "startup_s", "startup_bytes", "init_weights_fingerprint", "network_fingerprint"}) {
    if (saved.contains(key)) json_[key] = saved[key];
  }
  for (const Json& epoch : saved.at("epochs")) epochs_.push_back(epoch_of(epoch));
  Json typed = saved.value("typed", Json::array());
  for (const Json& key : json_.value("typed", Json::array())) {
    if (std::count(typed.begin(), typed.end(), key) == 0) typed.push_back(key);
  }
  json_["typed"] = typed;
  if (!saved.contains("typed")) json_.erase("typed");
}

void RunRecord::add_start(const Lap& lap) {
  json_["startup_s"] = json_.value("startup_s", 0.0) + lap.seconds;
  json_["startup_bytes"] = json_.value("startup_bytes", int64_t{0}) + lap.other_bytes;
}

void RunRecord::add_epoch(const RunConfig& config, const EpochReport& r, const Tallies& tallies) {
  const int number = static_cast<int>(epochs_.size()) + 1;
  EpochResult epoch{.seconds = r.seconds,
                    .train_accuracy = r.train.correct / r.train.examples,
                    .val_accuracy = r.val.correct / r.val.examples,
                    .train_loss = r.train.loss / r.train.examples,
                    .val_loss = r.val.loss / r.val.examples,
                    .data_seconds = r.data_seconds,
                    .compute_seconds = r.compute_seconds(),
                    .codec_seconds = r.store.codec_seconds,
                    .wait_seconds = r.store.wait_seconds,
                    .val_examples = r.val.examples,
                    .train_examples = r.train.examples,
                    .epoch = static_cast<double>(number),
                    .rate = config.optimizer.schedule.epoch_rate(number),
                    .steps = static_cast<double>(r.steps),
                    .images_per_second = r.train.examples / r.seconds,
                    .val_seconds = r.val_seconds,
                    .network_seconds = r.network_seconds,
                    .push_bytes = static_cast<double>(r.store.traffic.pushed),
                    .pull_bytes = static_cast<double>(r.store.traffic.pulled),
                    .val_balanced_accuracy = balanced_accuracy(tallies),
                    .codec_error = r.store.errors.steps > 0 ? r.store.errors.sum / r.store.errors.steps : NAN,
                    // A resumed epoch may have a first part from a release that kept no lap.
                    .wall_seconds = std::max(r.lap.seconds, r.seconds + r.val_seconds),
                    .other_bytes = static_cast<double>(r.lap.other_bytes)};
  if (config.output.top_k) {
    epoch.train_top_k_accuracy = r.train.correct_top_k / r.train.examples;
    epoch.val_top_k_accuracy = r.val.correct_top_k / r.val.examples;
  }
  if (const DataSpec& data = config.data.source; data.skip_bad_images) {
    const auto offered = static_cast<double>(r.steps * config.layout.global_batch + data.val_limit);
    // The one step of --freeze all reads more than a batch.
    epoch.skipped_images = std::max(0.0, offered - r.train.examples - r.val.examples);
  }
  epochs_.push_back(epoch_of(json_["epochs"].emplace_back(json_of(epoch))));
  if (const int tta = config.tta_of(number); tta > 0) json_["epochs"].back()["tta"] = tta;
  const BestBy best_by = config.optimizer.best_by;
  const auto figure = best_by == BestBy::balanced ? &E::val_balanced_accuracy : &E::val_accuracy;
  if (best_epoch() == 0 || best_by == BestBy::last || epoch.*figure > epochs_[best_epoch() - 1].*figure)
    json_["best_epoch"] = number;
}

void RunRecord::add_final_scores(const FinalScores& scores, const Lap& lap) {
  if (scores.temperature) json_["temperature"] = *scores.temperature;
  if (scores.test) {
    json_["test_examples"] = std::llround(scores.test->examples);
    json_["test_accuracy"] = scores.test->correct / scores.test->examples;
    json_["test_accuracy_interval"] = accuracy_interval(json_["test_accuracy"], scores.test->examples);
  }
  Json& last = json_["epochs"].back();
  if (!last.contains("wall_s")) return;  // An earlier release ran that epoch, and counted only its steps.
  last["wall_s"] = last["wall_s"].get<double>() + lap.seconds;
  last["other_bytes"] = last.value("other_bytes", int64_t{0}) + lap.other_bytes;
  epochs_.back() = epoch_of(last);
}

int RunRecord::best_epoch() const {
  return json_["best_epoch"].is_null() ? 0 : json_["best_epoch"].get<int>();
}

void RunRecord::set_status(const std::string& status, const std::string& error) {
  set_status_of(json_, status, error);
}

Json read_record(const fs::path& file) {
  Json record = read_json_file(file, kMostResultBytes);
  check_format(record.at("format"), kResultFormat, file.string());
  return migrated(std::move(record));
}

RunResult read_result(const fs::path& file) {
  static const Json kDefaults = config_of({});
  try {
    // A job that ends while its record is read has held the lock just before.
    const bool was_held = LockedFolder::is_held(file.parent_path());
    const Json result = read_record(file);
    RunResult run{.path = file.filename() == kResultFile ? file.parent_path() : file,
                  .status = result.at("status")};
    if (run.path.empty()) run.path = ".";
    if (run.status == "running" && !was_held && !LockedFolder::is_held(file.parent_path()))
      run.status = "interrupted";
    run.error = as_typed(result.value("error", Json("")), "");
    // A flag that a run's trainctl did not have sets it apart from no run that leaves the flag alone.
    Json config = result.at("config");
    if (!config.empty()) config.insert(kDefaults.begin(), kDefaults.end());
    run.config = flags_as_text(config);
    run.typed = result.value("typed", std::vector<std::string>());
    if (const Json data = result.value("dataset", Json::object()); !data.empty()) {
      run.data = fmt::format("{} with {} training and {} validation images", data.value("name", "data"),
                             with_commas(data.value("train_examples", int64_t{0})),
                             with_commas(data.value("val_examples", int64_t{0})));
      run.fingerprint = data.value("fingerprint", "");
      run.content = data.value("content", "");
      if (!is_of_image_files(data.value("name", "")))
        run.config.erase("alpha");  // Only image files have transparency.
    }
    if (config.value("balance", false)) run.config.erase("shares");  // They are a measurement.
    run.layouts = std::max<size_t>(1, result.value("layouts", Json::array()).size());
    const Json system = result.value("system", Json::object());
    run.hardware = hardware_of(system);
    run.simulated = system.value("simulated", false);
    run.hosts = system.value("hosts", std::set<std::string>()).size();
    if (system.contains("link")) run.real_link_rate = system["link"].at("bits_per_s").get<double>() / 8;
    if (result.contains("projected")) run.projection_margin = result["projected"].at("margin");
    run.startup_seconds = result.value("startup_s", 0.0);
    run.startup_bytes = result.value("startup_bytes", 0.0);
    run.plugin_checksum = result.value("plugin_sha256", "");
    run.weights_fingerprint = result.value("init_weights_fingerprint", "");
    run.network_fingerprint = result.value("network_fingerprint", "");
    run.global_batch = as_typed(result.value("global_batch_size", Json()), "");
    for (const Json& epoch : result.at("epochs")) run.epochs.push_back(epoch_of(epoch));
    return run;
  } catch (const Json::exception& error) {
    refuse("{} is not a result of trainctl ({}). Pass the folder of a run", file.string(), error.what());
  }
}

std::vector<int> shares_in(const Json& record) {
  const Json shares = record.at("config").value("shares", Json());
  return shares.is_array() ? shares.get<std::vector<int>>() : std::vector<int>{};
}

bool record_sudden_end(const fs::path& folder, const std::string& status, const std::string& error) {
  const fs::path file = folder / kResultFile;
  try {
    const RunFolder lock = RunFolder::reopen(folder);
    Json record = read_json_file(file, kMostResultBytes);
    if (record.at("status") != "running") return false;
    set_status_of(record, status, error);
    write_json_file(file, record);
    return true;
  } catch (const Error&) {  // There is no record yet, or no room to mend it. The user has seen the cause.
    return false;
  }
}

}  // namespace trainctl
