#include "lib/commands/experiment/experiment.h"

#include <algorithm>
#include <set>

#include "lib/base/core/error.h"
#include "lib/base/core/fingerprint.h"
#include "lib/base/text/text.h"
#include "lib/base/text/units.h"
#include "lib/commands/report/compare.h"
#include "lib/training/config/options.h"
#include "lib/training/config/recorded.h"
#include "lib/training/config/user_json.h"

namespace trainctl {
namespace {

constexpr size_t kLongestFolderName = 100;
constexpr size_t kMostResolvedBytes = size_t{64} << 20;

/// The object with its keys in their normal form. Refuses one that is not among `known`.
Json with_known_keys(const Json& object, const std::vector<std::string>& known, const std::string& where,
                     const char* remedy) {
  if (!object.is_object()) refuse("{} should be an object, between {{ and }}", where);
  Json normal = Json::object();
  for (const auto& item : object.items()) {
    const std::string key = normal_key(item.key());
    if (std::count(known.begin(), known.end(), key) == 0)
      refuse("{}: \"{}\" is not a key here.{} {}", where, item.key(), suggestion(key, known), remedy);
    if (normal.contains(key)) refuse("{}: \"{}\" sets {} a second time. Keep one", where, item.key(), key);
    normal[key] = item.value();
  }
  return normal;
}

std::string name_in(const Json& value, const std::string& where) {
  std::string name(trimmed(value.is_structured() ? "" : as_typed(value, "")));
  if (name.empty()) refuse("{} needs a \"name\" that is some text", where);
  return name;
}

void check_size(size_t runs, const std::string& source) {
  if (runs > kMostSweepRuns)
    refuse("{} comes to more than {} runs, which is the limit. Split it", source,
           with_commas(kMostSweepRuns));
}

class Reader {
 public:
  Reader(const fs::path& file, const std::vector<std::string>& overrides)
      : file_(file),
        json_(with_known_keys(read_user_json(file, file.filename() == kResolvedFile ? kMostResolvedBytes
                                                                                    : kMostExperimentBytes),
                              {"name", "description", "base", "grid", "runs", "cross-runs", "seeds",
                               "project-links", "compare", "made-with"},
                              file.string(), "Flags go in \"base\", \"grid\" or \"runs\"")) {
    for (const std::string& text : overrides) {
      const size_t equals = text.find('=');
      if (equals == std::string::npos)
        refuse("--set takes KEY=VALUE, such as num-epochs=3, not \"{}\"", text);
      const std::string key = text.substr(0, equals);
      const std::string value = text.substr(equals + 1);
      if (normal_key(key) == "seeds" || normal_key(key) == "seed") {
        json_["seeds"] = value;
        seeds_overridden_ = true;
      } else {
        overrides_ =
            overlaid(overrides_, setting_of(key, value.empty() ? Json() : Json(value), {"--set", {}}));
      }
    }
  }

  Experiment read() const {
    Experiment experiment{
        json_.contains("name") ? name_in(json_["name"], file_.string()) : file_.stem().string(),
        compare_options(),
        {}};
    experiment.made_with = json_.value("made-with", Json::object());
    experiment.overrides = overrides_;
    experiment.is_resolved = file_.filename() == kResolvedFile || json_.contains("made-with");
    Grid grid = configurations();
    for (Configuration& one : grid.configurations) {
      if (one.name.empty()) one.name = experiment.name;
    }
    if (const auto merged = grid.merged_names.find(experiment.compare.baseline);
        merged != grid.merged_names.end())
      experiment.compare.baseline = merged->second;
    const std::vector<Configuration>& configurations = experiment.configurations =
        std::move(grid.configurations);
    const std::vector<Settings> all_seeds = seeds();
    check_size(configurations.size() * all_seeds.size(), file_.string());
    std::map<std::string, std::string> names_by_folder;
    for (const Settings& seed : all_seeds) {
      if (!seed.empty()) experiment.seeds.push_back(as_given(seed).seed);
      for (const auto& [name, settings] : configurations) {
        PlannedRun run{name, "", settings};
        check_settings(run, !seed.empty());
        run.settings = overlaid(run.settings, seed);
        run.folder = fmt::format("{}-seed{}", folder_name_for(run.name), as_given(run.settings).seed);
        if (const auto [other, is_new] = names_by_folder.emplace(lower_case(run.folder), run.name); !is_new)
          refuse("{}: \"{}\" and \"{}\" would share the folder {}. Drop or rename one", file_.string(),
                 other->second, run.name, run.folder);
        experiment.runs.push_back(std::move(run));
      }
    }
    // A resolved file may have been made with overrides.
    if (overrides_.empty() && experiment.made_with.empty()) check_comparison(experiment);
    experiment.projects_links = is_on("project-links");
    return experiment;
  }

 private:
  Origin origin(const std::string& part) const {
    return {fmt::format("{}, in {}", file_.string(), part), file_.parent_path()};
  }

  bool is_on(const char* key) const {
    const Json value = json_.value(key, Json(false));
    if (!value.is_boolean())
      refuse("{}: \"{}\" takes true or false, not {}", file_.string(), key, json_text(value));
    return value;
  }

  /// By comparing runs that have flags and no epochs.
  void check_comparison(const Experiment& experiment) const {
    if (experiment.compare.baseline.empty() && experiment.compare.best_over.empty() &&
        experiment.compare.figures.empty())
      return;
    std::vector<RunResult> runs;
    std::set<std::string> names;
    for (const PlannedRun& planned : experiment.runs) {
      if (!names.insert(planned.name).second) continue;
      runs.emplace_back(RunResult{planned.folder, planned.name, file_}).config =
          flags_as_text(config_of(as_given(planned.settings)));
    }
    try {
      compare(std::move(runs), experiment.compare);
    } catch (const Error& error) {
      refuse("{}: {}", origin("compare").name, error.what());
    }
  }

  void check_settings(const PlannedRun& run, bool has_seeds) const {
    for (const char* key : {"output-dir", "resume"}) {
      if (run.settings.contains(key))
        refuse("{}: \"{}\" is the sweep's to set. Drop it; `trainctl sweep --output-dir` chooses the folder",
               file_.string(), key);
    }
    if (has_seeds && !seeds_overridden_ && run.settings.contains("seed"))
      refuse("{} has both \"seed\" and \"seeds\". Keep one", file_.string());
  }

  Grid configurations() const {
    const Settings base = settings_of(json_.value("base", Json::object()), origin("base"));
    const std::vector<GridAxis> axes = grid_axes();
    const std::vector<Configuration> named = named_runs();
    if (!is_on("cross-runs")) {
      const bool has_grid = !json_.value("grid", Json::object()).empty();
      return expand_grid(base, std::vector<Configuration>(has_grid || named.empty() ? 1 : 0), axes, named,
                         overrides_);
    }
    if (named.empty())
      refuse("{}: \"cross-runs\" has no \"runs\" to cross with the grid. Add some, or drop it",
             file_.string());
    size_t size = named.size();
    for (const GridAxis& axis : axes) check_size(size *= axis.choices.size(), file_.string());
    return expand_grid(base, named, axes, {}, overrides_);
  }

  std::vector<GridAxis> grid_axes() const {
    const Json axes = json_.value("grid", Json::object());
    const Origin where = origin("grid");
    if (!axes.is_object())
      refuse("{} should be an object of lists, such as {{\"lr\": [0.1, 0.01]}}", where.name);
    std::vector<GridAxis> all;
    size_t size = 1;
    std::set<std::string> keys;
    for (const auto& axis : axes.items()) {
      const Json values = axis.value().is_array() ? axis.value() : Json::array({axis.value()});
      if (values.empty()) refuse("{}: \"{}\" has no values. Give some, or drop it", where.name, axis.key());
      const std::string key = setting_of(axis.key(), values[0], where).begin()->first;
      if (!keys.insert(key).second)
        refuse("{}: \"{}\" sets {} a second time. Keep one", where.name, axis.key(), key);
      if (replaces_axis(overrides_, key) || (key == "seed" && seeds_overridden_)) continue;
      check_size(size *= values.size(), where.name);
      std::vector<Configuration> choices;
      for (const Json& value : values) {
        const Settings one = setting_of(axis.key(), value, where);
        // A path is named as it was written, so that the name stays when the file moves.
        const bool is_plain = one.at(key).size() == 1 && !one.at(key)[0].starts_with('/');
        choices.push_back(
            {key == "seed" ? "" : key + '=' + (is_plain ? one.at(key)[0] : as_typed(value, "unset")), one});
      }
      all.push_back({key, choices});
    }
    return all;
  }

  std::vector<Configuration> named_runs() const {
    const Json runs = json_.value("runs", Json::array());
    if (!runs.is_array())
      refuse("{} should be a list, such as [{{\"name\": \"slow\", \"lr\": 0.01}}]", origin("runs").name);
    check_size(runs.size(), origin("runs").name);
    std::vector<Configuration> all;
    for (Json run : runs) {
      const Origin where = origin(fmt::format("run {}", all.size() + 1));
      const std::string name = name_in(run.is_object() ? run.value("name", Json()) : Json(), where.name);
      run.erase("name");
      all.push_back({name, settings_of(run, where)});
    }
    return all;
  }

  std::vector<Settings> seeds() const {
    if (!json_.contains("seeds")) return {Settings{}};
    const Origin where = seeds_overridden_ ? Origin{"--set", {}} : origin("seeds");
    if (json_["seeds"].is_number())
      refuse("{}: {} could be a seed or a count. Write a list, such as [0, 1, 2]", where.name,
             json_["seeds"].dump());
    std::vector<Settings> all;
    std::set<Settings> seen;
    const Json seeds = json_["seeds"].is_array() && !json_["seeds"].empty()
                           ? json_["seeds"]
                           : Json(split(as_typed(json_["seeds"], ""), ","));
    check_size(seeds.size(), where.name);
    for (const Json& seed : seeds) {
      if (!seen.insert(all.emplace_back(setting_of("seed", seed.is_null() ? Json("") : seed, where))).second)
        refuse("{}: the seed {} stands twice. Keep one", where.name, as_typed(seed, ""));
    }
    return all;
  }

  CompareOptions compare_options() const {
    const std::string where = origin("compare").name;
    const Json given = with_known_keys(
        json_.value("compare", Json::object()),
        {"epochs", "baseline", "target-accuracy", "best-over", "columns", "equal-within"}, where,
        "Those are epochs, baseline, target-accuracy, best-over, columns and equal-within");
    const auto text = [&](const char* key) { return as_typed(given.value(key, Json()), ""); };
    CompareOptions options{
        {}, text("baseline"), text("target-accuracy"), text("best-over"), parse_figures(text("columns"))};
    try {
      number_flag("epochs", options.epochs, {1}, "").set(text("epochs"));
      if (given.contains("equal-within"))
        options.equal_within =
            parse_real("equal-within", text("equal-within"), {.high = 100, .low_open = true});
      check_options(options);
    } catch (const Error& error) {
      refuse("{}: {}", where, error.what());
    }
    return options;
  }

  fs::path file_;
  Json json_;
  Settings overrides_;
  bool seeds_overridden_ = false;
};

}  // namespace

std::string PlannedRun::label() const {
  return settings.contains("seed") ? fmt::format("{}, seed {}", name, settings.at("seed").front()) : name;
}

void project_links(Experiment& experiment) {
  const auto without_link = [](Settings settings) {
    std::erase_if(settings, [](const auto& entry) { return meaning_of(entry.first).is_of_the_link; });
    return settings;
  };
  std::map<Settings, std::vector<PlannedRun>> families;
  std::vector<Settings> order;
  for (PlannedRun& run : experiment.runs) {
    const auto [family, is_new] = families.try_emplace(without_link(run.settings));
    if (is_new) order.push_back(family->first);
    family->second.push_back(std::move(run));
  }
  const auto slowness = [](const PlannedRun& run) {
    const LinkConfig link = as_given(run.settings).link;
    return std::pair(-link.bytes_per_second.value_or(HUGE_VAL), link.latency.value_or(0));
  };
  experiment.runs.clear();
  for (const Settings& settings : order) {
    std::vector<PlannedRun>& family = families[settings];
    std::stable_sort(family.begin(), family.end(),
                     [&](const auto& a, const auto& b) { return slowness(a) < slowness(b); });
    // Under dist_async the order of updates, and so the weights, do depend on the link.
    const bool is_asynchronous = as_given(settings).layout.is_asynchronous();
    for (PlannedRun& run : family) {
      if (!is_asynchronous && slowness(run) != slowness(family.front())) run.source = family.front().folder;
      experiment.runs.push_back(run);
    }
  }
}

std::string folder_name_for(const std::string& name) {
  std::string safe = name.substr(0, kLongestFolderName);
  for (char& letter : safe) {
    const bool is_plain =
        std::isalnum(static_cast<unsigned char>(letter)) != 0 ||
        (&letter != safe.data() && std::string_view("-=.,+ ").find(letter) != std::string_view::npos);
    if (!is_plain) letter = '_';
  }
  const bool is_faithful = safe == name;
  std::replace(safe.begin(), safe.end(), ' ', '_');
  return is_faithful ? safe
                     : fmt::format("{}-{:08x}", safe, static_cast<uint32_t>(fingerprint(bytes_of(name))));
}

Experiment read_experiment(const fs::path& file, const std::vector<std::string>& overrides) {
  return Reader(file, overrides).read();
}

}  // namespace trainctl
