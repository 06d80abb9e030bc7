#include "lib/experiment/preflight.h"

#include <algorithm>
#include <set>

#include "lib/launch/supervisor.h"
#include "lib/os/json_file.h"
#include "lib/run/record.h"
#include "lib/run/resume.h"
#include "lib/run/run_folder.h"
#include "lib/runtime/footprint.h"
#include "lib/text/text.h"
#include "lib/text/units.h"
#include "lib/train/init_weights.h"

namespace trainctl {
namespace {

/// These say where and how a run is carried out, not which run it is. The data is known by its fingerprint.
constexpr std::string_view kIncidentalKeys =
    "output-dir resume max-restarts timeout hostfile trace tensorboard threads data-nthreads num-layers "
    "data-dir data-train data-val";
constexpr std::string_view kKeysOfTheData =
    "dataset num-examples num-val-examples num-classes growth-rate image-shape rgb-mean rgb-std";

class Checker {
 public:
  Checker(fs::path output, const Hardware& hardware) : output_(std::move(output)), hardware_(hardware) {}

  void add(const PlannedRun& planned) {
    CheckedRun& run = result.runs.emplace_back(CheckedRun{planned});
    const TrainOptions typed = options_of(run.settings);
    TrainOptions o = preview_options(typed);
    if (const auto crowding = crowding_of(launch_plan(o, "train", typed))) note_absence(*crowding);
    read_init_weights(o);
    resolve_layout(o, std::nullopt);
    run.epochs = o.num_epochs;
    run.workers = *o.num_workers;
    if (o.hostfile.empty())
      run.gpus =
          o.gpus.empty() ? o.num_gpus * run.workers : 1 + *std::max_element(o.gpus.begin(), o.gpus.end());
    if (run.gpus > 0 && run.gpus > hardware_.count_gpus())
      note_absence(fmt::format("{} needs {}, and this host has {}", run.name, counted(run.gpus, "GPU"),
                               hardware_.count_gpus()));

    const fs::path folder = output_ / run.folder;
    const bool has_begun = fs::exists(folder / kResultFile) || fs::exists(folder / kResumeFile);
    const std::optional<DataSummary>& data = data_of(o, has_begun);
    if (data) {
      resolve_for_data(o, *data);
      check_model(o, run.name);
    }
    if (has_begun) check_earlier_run(run, folder, o, data);
  }

  Preflight result;

 private:
  void note_absence(const std::string& text) {
    if (std::count(result.absences.begin(), result.absences.end(), text) == 0)
      result.absences.push_back(text);
  }

  /// A seed can change which examples there are, but not how many, so it matters only to a fingerprint.
  const std::optional<DataSummary>& data_of(const TrainOptions& o, bool with_seed) {
    const DataSpec spec = data_spec(o);
    const Json key{
        spec.dataset,     spec.data_dir,  spec.data_train,      spec.data_val,
        spec.train_limit, spec.val_limit, spec.skip_bad_images, with_seed ? Json(spec.seed) : Json()};
    const auto [entry, is_new] = data_.try_emplace(json_text(key));
    try {
      if (is_new) entry->second = summarize(open_data(spec));
    } catch (const Error& error) {
      // With a hostfile, only the workers need the data, and this host may be none of them.
      if (o.hostfile.empty()) note_absence(error.what());
    }
    return entry->second;
  }

  void check_model(const TrainOptions& o, const std::string& name) {
    if (!checked_models_.insert(name).second) return;
    const Graph graph = build_model(model_spec(o));
    if (uses_gpus(o) || !o.hostfile.empty()) return;
    const int devices = devices_per_worker(o);
    const auto cpu = hardware_.cpu(1);
    check_fits(graph, plan_options(o, cpu->info().target), cpu->free_bytes() / devices / *o.num_workers,
               devices);
  }

  static void check_earlier_run(CheckedRun& run, const fs::path& folder, const TrainOptions& o,
                                const std::optional<DataSummary>& data) {
    const auto refuse_folder = [&](const std::string& cause) {
      refuse("{} holds another run: {}. Choose another --output-dir, or remove that folder", folder.string(),
             cause);
    };
    const fs::path file = folder / kResultFile;
    try {
      const Json record =
          fs::exists(file) ? read_json_file(file, kMostResultBytes) : read_saved_run(folder).record;
      const Json ours = config_of(o);
      const Json unresolved = config_of({});
      for (const auto& item : ours.items()) {
        const Json theirs = record.at("config").value(item.key(), unresolved.at(item.key()));
        const bool is_open =
            !data && item.value() == unresolved.at(item.key()) && has_word(kKeysOfTheData, item.key());
        if (theirs != item.value() && !is_open && !has_word(kIncidentalKeys, item.key()))
          refuse_folder(fmt::format("its --{} is {}, not {}", item.key(), as_typed(theirs, "unset"),
                                    as_typed(item.value(), "unset")));
      }
      if (data && record.at("dataset").at("fingerprint") != data->fingerprint)
        refuse_folder("its data differs");
      run.epochs_done = static_cast<int>(record.at("epochs").size());
      run.state =
          record.at("status") == "finished" ? CheckedRun::State::finished : CheckedRun::State::cut_off;
    } catch (const Json::exception& error) {
      refuse_folder(fmt::format("its {} is damaged ({})", kResultFile, error.what()));
    }
  }

  fs::path output_;
  const Hardware& hardware_;

  std::map<std::string, std::optional<DataSummary>> data_;
  std::set<std::string> checked_models_;
};

}  // namespace

Preflight preflight(const Experiment& experiment, const fs::path& output, const Hardware& hardware) {
  Checker checker(output, hardware);
  for (const PlannedRun& run : experiment.runs) {
    try {
      checker.add(run);
    } catch (const Error& error) {
      throw Error(error.status(), fmt::format("{}: {}", run.label(), error.what()));
    }
  }
  return std::move(checker.result);
}

}  // namespace trainctl
