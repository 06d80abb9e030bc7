#include "lib/training/record/resume.h"

#include <limits>

#include "lib/base/core/error.h"
#include "lib/training/checkpoint/model_card.h"
#include "lib/training/config/migration.h"
#include "lib/training/record/run_folder.h"

namespace trainctl {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Metrics, loss, correct, correct_top_k, examples)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Traffic, pushed, pulled)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Lap, seconds, other_bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ErrorTally, sum, steps)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(StoreReport, codec_seconds, wait_seconds, traffic, errors)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(EpochReport, train, steps, seconds, data_seconds, store,
                                                network_seconds, lap)

namespace {

constexpr const char* kMetadataKey = "trainctl-resume";
constexpr int kFormat = 1;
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
}

}  // namespace

void write_resume_file(const fs::path& folder, const Graph& graph, const Snapshot& state,
                       const SavedRun& run) {
  TensorFile file = state.to_tensors(graph, Borrowing::to_write);
  attach_graph(file, graph);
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
    return {migrated(saved.at("record")), nlohmann::json(saved.at("partial")).get<EpochReport>()};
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
  return Snapshot::from_tensors(graph, job, read_safetensors(folder / kResumeFile),
                                (folder / kResumeFile).string());
}

}  // namespace trainctl
