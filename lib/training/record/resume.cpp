#include "lib/training/record/resume.h"

#include <limits>

#include "lib/base/core/error.h"
#include "lib/distributed/comm/host.h"
#include "lib/training/checkpoint/model_card.h"
#include "lib/training/config/migration.h"
#include "lib/training/record/run_folder.h"

namespace trainctl {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Metrics, loss, correct, correct_top_k, examples)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Traffic, pushed, pulled)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(KeptState, run, save, ranks, place)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SeenImages, trained_on, spared)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Lap, seconds, other_bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ErrorTally, sum, steps)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(StoreReport, codec_seconds, wait_seconds, traffic, errors)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(EpochReport, train, steps, seconds, data_seconds, store,
                                                network_seconds, lap)

namespace {

constexpr const char* kMetadataKey = "trainctl-resume";
constexpr const char* kKeptKey = "kept";
/// An earlier release would read a save that names kept files as if it were whole, so that save has a later
/// format.
constexpr int kWholeFormat = 1, kKeptFormat = 2;
constexpr const char* kStartAgain = "Start again from the run's weights with --init-weights";

/// The counts that resuming divides by, or takes as positions.
void check_counts(const Json& saved, const std::string& source) {
  const auto count = [&](const Json& holder, const char* key, int64_t least, int64_t most) {
    const Json& value = holder.at(key);
    if (!value.is_number_integer() || value.get<int64_t>() < least || value.get<int64_t>() > most)
      refuse("{} is damaged: its {} is {}. {}", source, key, json_text(value), kStartAgain);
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
  if (saved.contains(kKeptKey)) count(saved[kKeptKey], "ranks", 1, kMostRanks);
}

}  // namespace

void write_resume_file(const fs::path& folder, const Graph& graph, const Snapshot& state,
                       const SavedRun& run) {
  TensorFile file = state.to_tensors(graph, Borrowing::to_write);
  attach_graph(file, graph);
  Json saved{{"format", run.kept ? kKeptFormat : kWholeFormat},
             {"record", run.record},
             {"partial", Json(nlohmann::json(run.partial))}};
  if (run.kept) saved[kKeptKey] = Json(nlohmann::json(*run.kept));
  if (!(run.seen.trained_on + run.seen.spared).empty()) saved["seen"] = Json(nlohmann::json(run.seen));
  file.metadata[kMetadataKey] = json_text(saved);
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
    check_format(saved.at("format"), saved.contains(kKeptKey) ? kKeptFormat : kWholeFormat, source);
    check_counts(saved, source);
    SavedRun run{migrated(saved.at("record")), nlohmann::json(saved.at("partial")).get<EpochReport>()};
    if (saved.contains(kKeptKey)) run.kept = nlohmann::json(saved[kKeptKey]).get<KeptState>();
    if (saved.contains("seen")) run.seen = nlohmann::json(saved["seen"]).get<SeenImages>();
    return run;
  } catch (const Json::exception& error) {
    refuse("{} is damaged ({}). {}", source, error.what(), kStartAgain);
  }
}

std::shared_ptr<const Graph> read_saved_graph(const fs::path& folder) {
  const std::string source = (folder / kResumeFile).string();
  auto graph = graph_in(read_safetensors_metadata(source), source);
  if (!graph) refuse("{} is damaged: it lacks the graph of its network. {}", source, kStartAgain);
  return graph;
}

Snapshot read_saved_state(const fs::path& folder, const Graph& graph, const Snapshot& job) {
  const std::string source = (folder / kResumeFile).string();
  Snapshot state = Snapshot::from_tensors(graph, job, migrated(read_safetensors(source)), source);
  if (state.owners_of(kWeightsKey.name) == 0)
    refuse("{} is damaged: it holds no weights. Start the run again", source);
  return state;
}

Snapshot read_kept_state(const fs::path& file, const Graph& graph, const Snapshot& job) {
  try {
    return Snapshot::from_tensors(graph, job, read_safetensors(file), file.string());
  } catch (const Error& error) {
    refuse("a rank's kept state cannot be read. Delete its file for an inexact resume: {}", error.what());
  }
}

}  // namespace trainctl
