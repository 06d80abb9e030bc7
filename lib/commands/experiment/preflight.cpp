#include "lib/commands/experiment/preflight.h"

#include <algorithm>
#include <set>

#include "lib/base/text/units.h"
#include "lib/distributed/compress/plugin_process.h"
#include "lib/training/checkpoint/init_weights.h"
#include "lib/training/config/migration.h"
#include "lib/training/config/options.h"
#include "lib/training/config/recorded.h"
#include "lib/training/config/resolve.h"
#include "lib/training/launch/supervisor.h"
#include "lib/training/record/record.h"
#include "lib/training/record/resume.h"
#include "lib/training/record/run_folder.h"
#include "lib/training/train/device_choice.h"
#include "lib/training/train/devices.h"
#include "lib/training/train/own_network.h"

namespace trainctl {
namespace {

Json record_in(const fs::path& folder) {
  const fs::path file = folder / kResultFile;
  return fs::exists(file) ? read_record(file) : read_saved_run(folder).record;
}

/// Nothing for a run that has not begun, or whose damage check_earlier_run will report.
std::optional<Json> readable_record(const fs::path& folder) {
  try {
    Json record = record_in(folder);
    config_in(record);
    return record;
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

/// The first run of a configuration that has a record.
struct Begun {
  fs::path folder;
  Json record;
};

class Checker {
 public:
  Checker(const Experiment& experiment, fs::path output, const Hardware& hardware)
      : output_(std::move(output)), hardware_(hardware) {
    began_on_the_cpu_ = std::ranges::any_of(experiment.runs, [&](const PlannedRun& run) {
      const std::optional<Json> record = readable_record(output_ / run.folder);
      return !names_devices(run.settings) && record && !took_gpus(*record);
    });
    // The manifest also has the runs of earlier calls, with other seeds or a larger grid.
    std::vector<Manifest::Run> known = Manifest::read(output_).value_or(Manifest{}).runs;
    for (const PlannedRun& run : experiment.runs) known.push_back({run.folder, run.name, ""});
    for (const Manifest::Run& run : known) {
      if (begun_.contains(run.name)) continue;
      if (std::optional<Json> record = readable_record(output_ / run.folder)) {
        record->erase("epochs");
        former_defaults_.merge(former_defaults_of(*record));
        const Begun& begun = begun_[run.name] = {output_ / run.folder, std::move(*record)};
        begun_by_weights_.try_emplace(as_typed(begun.record.at("config").value("init-weights", Json()), ""),
                                      &begun);
      }
    }
  }

  void add(const PlannedRun& planned) {
    CheckedRun& run = result.runs.emplace_back(CheckedRun{planned});
    const ModelConfig model = resolve(run.settings).model;
    const InitWeights weights(model.init_weights, model.spec.network);
    Facts facts{.weights = weights.card(), .weights_fingerprint = weights.fingerprint()};
    if (has(run.settings, "gc-plugin")) facts.plugin = read_plugin(run.settings.at("gc-plugin").front());
    RunConfig c = resolve(run.settings, facts);
    const Layout layout = c.layout;
    if (const auto crowding = crowding_of(launch_plan(layout, c.launch, "train", run.settings)))
      note_absence(*crowding);
    run.epochs = c.optimizer.schedule.epochs;
    run.workers = layout.workers;

    const fs::path folder = output_ / run.folder;
    const bool has_begun = fs::exists(folder / kResultFile) || fs::exists(folder / kResumeFile);
    // Other weights hold out other images, and are then the cause to name.
    if (const auto other = begun_by_weights_.find(c.model.init_weights);
        other != begun_by_weights_.end() && has_other_weights(other->second->record, c))
      refuse_input(c.model.init_weights, *other->second);
    facts.data = data_of(resolve(with_former_defaults(run.settings, former_defaults_), facts), has_begun);
    keep_defaults(run, facts);
    // The kept defaults may split the data otherwise.
    facts.data = data_of(resolve(run.settings, facts), has_begun);
    if (facts.data) own_network(run, facts).add_to(facts);
    settle_devices(run, facts);
    c = resolve(run.settings, facts);
    // A run cannot be projected from another link if its codec follows the link, or if its epochs differ in
    // their rounds.
    if (c.compression.is_automatic || (facts.data && !c.compression.local.repeat_each_epoch()))
      run.source.clear();
    count_gpus(run, c);
    if (facts.data) check_model(c, run.name);
    if (facts.data) result.fingerprints.insert(facts.data->fingerprint);
    if (has_begun) check_earlier_run(run, folder, c, facts.data);
    check_inputs_are_unchanged(run, c, facts.data);
  }

  Preflight result;

 private:
  void note_absence(const std::string& text) {
    if (std::count(result.absences.begin(), result.absences.end(), text) == 0)
      result.absences.push_back(text);
  }

  /// A sweep goes on with the defaults that it began with, whichever release began it.
  void keep_defaults(CheckedRun& run, const Facts& facts) const {
    if (const auto own = begun_.find(run.name); own != begun_.end()) {
      run.settings = with_recorded_defaults(run.settings, resolve(run.settings, facts), own->second.record);
      return;
    }
    run.settings = with_former_defaults(run.settings, former_defaults_);
  }

  /// Importing takes seconds, so the runs of one network share the first import.
  const OwnNetwork& own_network(const CheckedRun& run, const Facts& facts) {
    const RunConfig c = resolve(run.settings, facts);
    const ModelSpec& spec = c.model.spec;
    const Json key{spec.network,
                   spec.classes,
                   spec.image.h,
                   spec.image.w,
                   spec.dropout.value_or(-1),
                   spec.drop_path,
                   is_typed(run.settings, "network") ? "" : c.model.init_weights};
    const auto [entry, is_new] = networks_.try_emplace(json_text(key));
    if (is_new) entry->second = find_own_network(c, run.settings, facts.weights, hardware_);
    entry->second.initial.reset();
    return entry->second;
  }

  [[noreturn]] static void refuse_input(const std::string& input, const Begun& begun) {
    refuse("{} has changed since {} began. Restore it, or choose another --output-dir", input,
           begun.folder.string());
  }

  /// A new run would else stand in one table with runs from other files of the same names.
  void check_inputs_are_unchanged(const CheckedRun& run, const RunConfig& c,
                                  const std::optional<DataSummary>& data) const {
    const auto own = begun_.find(run.name);
    if (own == begun_.end()) return;
    const Json& record = own->second.record;
    if (has_other_network(record, c)) refuse_input(c.model.spec.network, own->second);
    if (has_other_plugin(record, c)) refuse_input("the plugin", own->second);
    if (data && record.value(Json::json_pointer("/dataset/content"), Json(data->content)) != data->content)
      refuse_input("the data", own->second);
  }

  /// A sweep chooses the default devices itself, so that it can share the GPUs out among its runs, and so
  /// that one table does not mix runs from before and after a host got its GPU.
  void settle_devices(CheckedRun& run, Facts& facts) {
    if (const std::optional<Json> record = readable_record(output_ / run.folder)) {
      const Json config = config_in(*record);
      facts.is_bfloat16_faster = config.at("dtype") == "bfloat16";
      const std::string key = config.at("num-gpus") != 0 ? "num-gpus" : "gpus";
      if (!names_devices(run.settings) && took_gpus(*record))
        run.settings = with_default(run.settings, key, as_typed(config[key], ""));
      return;
    }
    if (began_on_the_cpu_ && !names_devices(run.settings))
      run.settings = with_default(run.settings, "gpus", kNoneWord);
    if (!facts.data || has(run.settings, "hostfile")) return;
    const DeviceChoice devices = choose_devices_here(run.settings, facts, run.workers, hardware_);
    run.settings = devices.settings;
    facts.is_bfloat16_faster = devices.is_bfloat16_faster;
    if (!devices.notice.empty()) result.notices.insert(devices.notice);
  }

  void count_gpus(CheckedRun& run, const RunConfig& c) {
    const Layout& layout = c.layout;
    if (!layout.uses_gpus() || !c.launch.hostfile.empty()) return;
    run.gpus = layout.gpus.empty() ? layout.num_gpus * run.workers : 1 + std::ranges::max(layout.gpus);
    if (const auto present = std::ssize(hardware_.survey_gpus().cards); run.gpus > present)
      note_absence(
          fmt::format("{} needs {}, and this host has {}", run.name, counted(run.gpus, "GPU"), present));
  }

  /// A seed can change which examples there are, but not how many, so it matters only to a fingerprint.
  const std::optional<DataSummary>& data_of(const RunConfig& c, bool with_seed) {
    const DataSpec& spec = c.data.source;
    const Json key{spec.dataset,
                   spec.data_dir,
                   spec.data_train,
                   spec.data_val,
                   spec.train_limit,
                   spec.val_limit,
                   spec.skip_bad_images,
                   spec.val_dir,
                   spec.labels,
                   spec.val_labels,
                   spec.label_column,
                   spec.val_fraction,
                   spec.split_rules,
                   spec.tones.range,
                   spec.classes,
                   with_seed ? Json(spec.seed) : Json(),
                   spec.class_depth.value_or(0),
                   spec.seen.trained_on,
                   spec.seen.spared,
                   spec.seen.classes};
    const auto [entry, is_new] = data_.try_emplace(json_text(key));
    try {
      if (is_new) entry->second = summarize(open_data(spec));
    } catch (const Error& error) {
      // With a hostfile, only the workers need the data, and this host may be none of them.
      if (c.launch.hostfile.empty()) note_absence(error.what());
    }
    return entry->second;
  }

  void check_model(const RunConfig& c, const std::string& name) {
    if (!checked_models_.insert(name).second) return;
    const Graph graph = build_graph(c);
    if (c.layout.uses_gpus() || !c.launch.hostfile.empty()) return;
    const int devices = c.layout.devices_per_worker();
    const auto cpu = hardware_.cpu(1);
    check_fits(graph, plan_options(c, cpu->info().target), cpu->free_bytes() / devices / c.layout.workers,
               devices, demands_of(c, c.layout.workers, c.layout.servers));
  }

  static void check_earlier_run(CheckedRun& run, const fs::path& folder, const RunConfig& c,
                                const std::optional<DataSummary>& data) {
    const auto refuse_folder = [&](const std::string& cause) {
      refuse("{} holds another run: {}. Choose another --output-dir, or remove that folder", folder.string(),
             cause);
    };
    try {
      const Json record = record_in(folder);
      const Json ours = config_of(c);
      const Json recorded = config_in(record);
      const Json unresolved = config_of({});
      for (const auto& item : ours.items()) {
        const Json& theirs = recorded.at(item.key());
        const Meaning meaning = meaning_of(item.key());
        const bool follows_data = meaning.depends_on("data-dir") || meaning.depends_on(kRecipeKey);
        const bool is_open = !data && follows_data &&
                             (!has(run.settings, item.key()) || item.value() == unresolved.at(item.key()));
        const bool came_later = !record.at("config").contains(item.key()) && !has(run.settings, item.key());
        const bool lost_hosts = c.launch.min_workers && meaning.effect == Effect::layout;
        const bool is_known_by_content =
            meaning.is_checksummed ||
            (item.key() == "init-weights" && record.contains("init_weights_fingerprint"));
        if (theirs != item.value() && !is_open && !lost_hosts && !came_later && !meaning.is_incidental() &&
            !is_known_by_content)
          refuse_folder(fmt::format("its --{} is {}, not {}", item.key(), as_typed(theirs, "unset"),
                                    as_typed(item.value(), "unset")));
      }
      if (data && record.at("dataset").at("fingerprint") != data->fingerprint)
        refuse_folder("its data differs");
      if (has_other_plugin(record, c)) refuse_folder("its plugin has changed since");
      if (has_other_weights(record, c)) refuse_folder("its --init-weights have changed since");
      if (record.contains("projected") && run.source.empty() && !has(run.settings, "project-from"))
        refuse_folder("its times are projected, and this sweep would train it");
      run.source.clear();  // What has begun goes on as it began.
      run.epochs_done = static_cast<int>(record.at("epochs").size());
      run.state =
          record.at("status") == "finished" ? CheckedRun::State::finished : CheckedRun::State::cut_off;
    } catch (const Json::exception& error) {
      refuse_folder(fmt::format("its {} is damaged ({})", kResultFile, error.what()));
    }
  }

  fs::path output_;
  const Hardware& hardware_;
  bool began_on_the_cpu_ = false;
  std::map<std::string, Begun> begun_;                    // By their configurations' names.
  std::map<std::string, const Begun*> begun_by_weights_;  // By the paths of their --init-weights.
  Settings former_defaults_;

  std::map<std::string, std::optional<DataSummary>> data_;
  std::map<std::string, OwnNetwork> networks_;
  std::set<std::string> checked_models_;
};

}  // namespace

Preflight preflight(const Experiment& experiment, const fs::path& output, const Hardware& hardware) {
  Checker checker(experiment, output, hardware);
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
