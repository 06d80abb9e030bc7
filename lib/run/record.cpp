#include "lib/run/record.h"

#include "lib/os/json_file.h"
#include "lib/run/run_folder.h"

namespace trainctl {
namespace {

Json json_of(const FlagValue& value) {
  return std::visit(
      []<class T>(const T& held) -> Json {
        if constexpr (std::is_same_v<T, std::monostate>) {
          return nullptr;
        } else {
          return held;
        }
      },
      value);
}

void set_status_of(Json& record, const std::string& status, const std::string& error) {
  record["status"] = status;
  if (!error.empty()) record["error"] = error;
}

}  // namespace

Json config_of(TrainOptions options) {
  Json config;
  for (const Flag& flag : train_flags(options)) config[flag.name().substr(2)] = json_of(flag.get());
  return config;
}

RunRecord::RunRecord(fs::path file, const TrainOptions& options, const DataSummary& data, int64_t parameters,
                     Json system)
    : file_(std::move(file)),
      json_{{"format", kResultFormat},
            {"status", "running"},
            {"error", nullptr},
            {"config", config_of(options)},
            {"system", std::move(system)},
            {"dataset",
             {{"name", data.name},
              {"train_examples", data.train_examples},
              {"val_examples", data.val_examples},
              {"classes", data.class_names.size()},
              {"skipped_images", data.skipped_images},
              {"fingerprint", data.fingerprint}}},
            {"parameters", parameters},
            {"global_batch_size", global_batch(options)},
            {"best_epoch", nullptr},
            {"epochs", Json::array()}} {}

void RunRecord::continue_from(const Json& saved) {
  for (const char* key : {"best_epoch", "epochs"}) json_[key] = saved.at(key);
}

void RunRecord::add_epoch(double rate, const EpochReport& r) {
  Json& epochs = json_["epochs"];
  const double elsewhere = r.data_seconds + r.store.codec_seconds + r.store.wait_seconds;
  epochs.push_back({{"epoch", epochs.size() + 1},
                    {"lr", rate},
                    {"steps", r.steps},
                    {"train_examples", static_cast<int64_t>(r.train.examples)},
                    {"val_examples", static_cast<int64_t>(r.val.examples)},
                    {"train_loss", r.train.loss / r.train.examples},
                    {"train_accuracy", r.train.correct / r.train.examples},
                    {"val_loss", r.val.loss / r.val.examples},
                    {"val_accuracy", r.val.correct / r.val.examples},
                    {"time_s", r.seconds},
                    {"images_per_s", r.train.examples / r.seconds},
                    {"val_time_s", r.val_seconds},
                    {"data_s", r.data_seconds},
                    {"compute_s", std::max(0.0, r.seconds - elsewhere)},
                    {"codec_s", r.store.codec_seconds},
                    {"wait_s", r.store.wait_seconds},
                    {"network_s", r.network_seconds},
                    {"push_bytes", r.store.traffic.pushed},
                    {"pull_bytes", r.store.traffic.pulled}});
  Json& epoch = epochs.back();
  if (!json_["config"]["top-k"].is_null()) {
    epoch["train_top_k_accuracy"] = r.train.correct_top_k / r.train.examples;
    epoch["val_top_k_accuracy"] = r.val.correct_top_k / r.val.examples;
  }
  if (json_["config"]["skip-bad-images"] == true) {
    const int64_t offered =
        r.steps * json_["global_batch_size"].get<int64_t>() + json_["dataset"]["val_examples"].get<int64_t>();
    epoch["skipped_images"] = offered - static_cast<int64_t>(r.train.examples + r.val.examples);
  }
  if (best_epoch() == 0 || epoch["val_accuracy"] > epochs[best_epoch() - 1]["val_accuracy"])
    json_["best_epoch"] = epochs.size();
}

int RunRecord::best_epoch() const {
  return json_["best_epoch"].is_null() ? 0 : json_["best_epoch"].get<int>();
}

void RunRecord::set_status(const std::string& status, const std::string& error) {
  set_status_of(json_, status, error);
}

void RunRecord::write() const { write_json_file(file_, json_); }

void record_sudden_end(const fs::path& folder, const std::string& status, const std::string& error) {
  const fs::path file = folder / kResultFile;
  try {
    const RunFolder lock = RunFolder::reopen(folder);
    Json record = read_json_file(file, kMostResultBytes);
    if (record.at("status") != "running") return;
    set_status_of(record, status, error);
    write_json_file(file, record);
  } catch (const Error&) {  // There is no record yet, or no room to mend it. The user has seen the cause.
  }
}

}  // namespace trainctl
