#include "lib/run/resume.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "lib/config/layout.h"
#include "lib/run/record.h"
#include "lib/run/run_folder.h"
#include "lib/text/text.h"

namespace trainctl {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Metrics, loss, correct, correct_top_k, examples)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Traffic, pushed, pulled)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StoreReport, codec_seconds, wait_seconds, traffic)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(EpochReport, train, steps, seconds, data_seconds, store,
                                                network_seconds)

namespace {

constexpr const char* kMetadataKey = "trainctl-resume";
constexpr int kFormat = 1;
constexpr const char* kRemedy = "Start again from the run's weights with --init-weights";

// The keys of `config` that may differ on resuming. All others must not.
constexpr std::string_view kLayoutKeys =
    "kv-store num-workers num-servers gpus num-gpus cpu-replicas accumulate batch-size device-batch-size";
constexpr std::string_view kPlacementKeys = "hostfile net-interface mpirun-arg threads data-nthreads";
constexpr std::string_view kDataPathKeys = "data-dir data-train data-val";
constexpr std::string_view kOtherFreeKeys =
    "num-epochs num-layers bn-group timeout output-dir resume max-restarts trace tensorboard";

bool is_any_given(const TrainOptions& options, std::string_view keys) {
  return std::any_of(options.given.begin(), options.given.end(),
                     [&](const auto& flag) { return has_word(keys, flag.first.substr(2)); });
}

bool should_adopt(const TrainOptions& o, const std::string& key) {
  if (o.was_given("--" + key) || has_word("output-dir resume max-restarts num-layers trace", key))
    return false;
  if (has_word(kDataPathKeys, key)) return !is_any_given(o, kDataPathKeys);
  if (key == "growth-rate") return o.network.empty() || lower_case(o.network).starts_with("densenet");
  if (key == "global-batch-size") return !is_any_given(o, "batch-size device-batch-size");
  if (key == "kv-store" && is_any_given(o, "num-workers num-servers")) return true;
  const bool new_layout = is_any_given(o, kLayoutKeys) || o.was_given("--global-batch-size");
  return !new_layout || !(has_word(kLayoutKeys, key) || has_word(kPlacementKeys, key) || key == "bn-group");
}

/// The counts that resuming divides by, or takes as positions.
void check_counts(const Json& saved, const std::string& source) {
  const auto count = [&](const Json& holder, const char* key, int64_t least, int64_t most) {
    const Json& value = holder.at(key);
    if (!value.is_number_integer() || value.get<int64_t>() < least || value.get<int64_t>() > most)
      refuse("{} is damaged: its {} is {}. {}", source, key, json_text(value), kRemedy);
    return value.get<int64_t>();
  };
  const Json& record = saved.at("record");
  const Json& config = record.at("config");
  const int64_t batch = count(record, "global_batch_size", 1, std::numeric_limits<int>::max());
  const int64_t examples = count(config, "num-examples", batch, std::numeric_limits<int64_t>::max());
  count(config, "bn-group", 1, batch);
  count(saved.at("partial"), "steps", 0, examples / batch);
  const int64_t epochs = std::ssize(record.at("epochs").get_ref<const Json::array_t&>());
  if (epochs > 0 || !record.at("best_epoch").is_null()) count(record, "best_epoch", 1, epochs);
}

}  // namespace

void write_resume_file(const fs::path& folder, const Graph& graph, const Snapshot& state,
                       const SavedRun& run) {
  TensorFile file = state.to_tensors(graph);
  file.metadata[kMetadataKey] = json_text(
      {{"format", kFormat}, {"record", run.record}, {"partial", Json(nlohmann::json(run.partial))}});
  write_safetensors(folder / kResumeFile, file);
}

SavedRun read_saved_run(const fs::path& folder) {
  if (folder.empty()) refuse("--resume needs the --output-dir of the run to go on with");
  const std::string source = (folder / kResumeFile).string();
  if (!fs::exists(source)) {
    refuse("--resume: {} has no {}. Pass the --output-dir of the run, or drop --resume to start one",
           folder.string(), kResumeFile);
  }
  try {
    const Json saved = parse_json(read_safetensors_metadata(source)[kMetadataKey], source);
    check_format(saved.at("format"), kFormat, source);
    check_counts(saved, source);
    return {saved.at("record"), nlohmann::json(saved.at("partial")).get<EpochReport>()};
  } catch (const Json::exception& error) {
    refuse("{} is damaged ({}). {}", source, error.what(), kRemedy);
  }
}

Snapshot read_saved_state(const fs::path& folder, const Graph& graph) {
  return Snapshot::from_tensors(graph, read_safetensors(folder / kResumeFile),
                                (folder / kResumeFile).string());
}

void adopt_saved_options(TrainOptions& options, const Json& saved_config) {
  const TrainOptions typed = options;
  for (const Flag& flag : train_flags(options)) {
    const std::string key = flag.name().substr(2);
    const Json value = saved_config.value(key, Json());
    if (value.is_null() || !should_adopt(typed, key)) continue;
    for (const Json& item : flag.arity == Flag::Arity::many ? value : Json::array({value}))
      flag.set(as_typed(item, ""));
  }
  options.given = typed.given;
}

void keep_saved_bn_group(TrainOptions& options, const Json& saved_config) {
  const int saved = saved_config.at("bn-group");
  if (!options.was_given("--bn-group") && pass_size(options) % saved == 0) options.bn_group = saved;
}

std::vector<std::string> check_resumable(const TrainOptions& options, const std::string& data_fingerprint,
                                         const Json& saved_record) {
  Json saved = config_of({});  // An older trainctl had fewer options, and behaved as their defaults do.
  saved.update(saved_record.at("config"));
  const Json config = config_of(options);
  std::vector<std::string> refused;
  std::vector<std::string> changed;
  for (const auto& item : saved.items()) {
    const std::string& key = item.key();
    const Json now = config.value(key, Json());
    if (now == item.value()) continue;
    const std::string change =
        fmt::format("--{} {} (it was {})", key, as_typed(now, "unset"), as_typed(item.value(), "unset"));
    const bool is_fixed = (key == "num-epochs" && now < item.value()) ||
                          (key == "bn-group" && options.was_given("--bn-group")) ||
                          (key == "kv-store" && (now == "dist_async" || item.value() == "dist_async")) ||
                          !(has_word(kLayoutKeys, key) || has_word(kPlacementKeys, key) ||
                            has_word(kDataPathKeys, key) || has_word(kOtherFreeKeys, key));
    if (is_fixed) refused.push_back(change);
    if (has_word(kLayoutKeys, key) || has_word("threads bn-group", key)) changed.push_back(change);
  }
  if (!refused.empty()) {
    refuse("cannot resume with {}. Only more epochs, or another layout of the same global batch, may differ",
           fmt::join(refused, ", "));
  }
  if (saved_record.at("dataset").at("fingerprint") != data_fingerprint) {
    refuse("cannot resume: the data is not that of the saved run. Pass the --data-dir that it used");
  }
  std::vector<std::string> notices;
  if (!changed.empty()) {
    notices.push_back(fmt::format("resuming on another layout, which is inexact{}: {}",
                                  options.gc_type == "none" ? "" : "; residuals are summed and shared out",
                                  fmt::join(changed, ", ")));
  }
  if (options.lr_schedule == "cosine" && saved.at("num-epochs") != options.num_epochs) {
    notices.emplace_back("the cosine now stretches over the new number of epochs, so the rate rises here");
  }
  return notices;
}

}  // namespace trainctl
