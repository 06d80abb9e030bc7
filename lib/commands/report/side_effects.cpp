#include "lib/commands/report/side_effects.h"

#include <fmt/ranges.h>
#include <algorithm>
#include <functional>
#include "lib/base/text/units.h"
#include "lib/commands/report/statistics.h"
#include "lib/distributed/comm/measure_link.h"
#include "lib/training/config/options.h"

namespace trainctl {
namespace {

using Keys = std::set<std::string>;

constexpr size_t kMostValuesListed = 4;
/// Below either, a gap in an epoch's compute time is taken for ordinary jitter.
constexpr double kUnevenRatio = 1.25;
constexpr double kUnevenSeconds = 0.25;
/// A quick measurement of one link stays within this ratio of another.
constexpr double kUnlikeLinks = 2;

void warn(Columns& result, const std::string& what,
          const std::function<std::string(const RunResult&)>& value_of) {
  std::vector<std::string> listed;
  Keys seen;
  for (const Column& column : result.columns) {
    for (const RunResult& run : column.runs) {
      const std::string value = value_of(run);
      if (!value.empty() && seen.insert(value).second && listed.size() < kMostValuesListed)
        listed.push_back(fmt::format("{} has {}", column.name, value));
    }
  }
  if (seen.size() < 2) return;
  result.warnings.push_back(fmt::format("the runs also differ in {}: {}{}", what, fmt::join(listed, "; "),
                                        seen.size() > listed.size() ? "; and more" : ""));
}

}  // namespace

void warn_of_side_effects(Columns& result, const Keys& subjects) {
  const auto is_explained = [&](const std::string& key) {
    const Meaning meaning = meaning_of(key);
    return std::any_of(subjects.begin(), subjects.end(), [&](const std::string& subject) {
      return subject == key || meaning.depends_on(subject);
    });
  };
  if (!is_explained("num-examples") && !is_explained("num-val-examples")) {
    const size_t before = result.warnings.size();
    warn(result, "data", [](const RunResult& run) { return run.data; });
    if (result.warnings.size() == before)
      warn(result, "data",
           [](const RunResult& run) { return run.content.empty() ? "" : "the fingerprint " + run.content; });
    // Older records have only a fingerprint of the parts. But for CIFAR, a seed can decide which examples
    // there are, so fingerprints are compared within one.
    const auto draw_of = [](const RunResult& run) {
      return run.data.starts_with("cifar") ? "" : run.option("seed");
    };
    std::map<std::string, Keys> fingerprints;
    for (const Column& column : result.columns) {
      for (const RunResult& run : column.runs) {
        if (!run.fingerprint.empty()) fingerprints[draw_of(run)].insert(run.fingerprint);
      }
    }
    for (const auto& draw : fingerprints) {
      if (draw.second.size() < 2 || result.warnings.size() > before) continue;
      warn(result, "data", [&](const RunResult& run) {
        return draw_of(run) == draw.first && !run.fingerprint.empty() ? "the fingerprint " + run.fingerprint
                                                                      : "";
      });
    }
  }
  warn(result, "hardware", [&](const RunResult& run) {
    const bool is_on_cpu = run.option("gpus").empty() && run.option("num-gpus") == "0";
    return is_on_cpu && (subjects.contains("gpus") || subjects.contains("num-gpus")) ? "" : run.hardware;
  });
  const auto warn_of_changed_file = [&](const char* what, const char* key, std::string RunResult::*checksum) {
    std::map<std::string, Keys> checksums;  // By the flag's value.
    for (const Column& column : result.columns) {
      for (const RunResult& run : column.runs) checksums[run.option(key)].insert(run.*checksum);
    }
    warn(result, what, [&](const RunResult& run) {
      return checksums[run.option(key)].size() > 1 ? "the checksum " + (run.*checksum).substr(0, 12) : "";
    });
  };
  warn_of_changed_file("the text of a plugin", "gc-plugin", &RunResult::plugin_checksum);
  if (!subjects.contains("dropout") && !subjects.contains("drop-path") && !subjects.contains("image-shape"))
    warn_of_changed_file("the imported network", "network", &RunResult::network_fingerprint);
  if (!subjects.contains("init-weights")) {
    warn(result, "initial weights", [](const RunResult& run) {
      return run.weights_fingerprint.empty() ? "" : "the fingerprint " + run.weights_fingerprint;
    });
  }
  if (!is_explained("threads"))
    warn(result, "threads a worker", [](const RunResult& run) { return run.option("threads"); });
  if (std::none_of(subjects.begin(), subjects.end(),
                   [](const std::string& key) { return meaning_of(key).rivals == "batch"; }))
    warn(result, "global batch", [](const RunResult& run) { return run.global_batch; });
}

void warn_of_simulation(Columns& result) {
  std::vector<std::string> names;
  for (const Column& column : result.columns) {
    if (std::any_of(column.runs.begin(), column.runs.end(),
                    [](const RunResult& run) { return run.simulated; }))
      names.push_back(column.name);
  }
  if (names.empty()) return;
  result.warnings.push_back(
      fmt::format("the times and speed-ups of {} are those of simulated GPUs, and say nothing of real ones",
                  fmt::join(names, ", ")));
}

void warn_of_moves(Columns& result) {
  for (const Column& column : result.columns) {
    for (const RunResult& run : column.runs) {
      if (run.layouts > 1)
        result.warnings.push_back(
            fmt::format("{} ran on {} layouts in turn, so its times are not all those of the last",
                        run.path.string(), run.layouts));
    }
  }
}

void warn_of_links(Columns& result, const Baselines& baselines, bool were_asked_for) {
  const bool is_the_subject = were_asked_for || is_only_the_link(result.variables);
  for (const BaselineGroup& group : baselines.groups) {
    std::vector<std::pair<double, std::string>> links;
    for (const size_t i : group.members) {
      const Column& column = result.columns[i];
      if (!is_the_subject && column.is_described() &&
          !agree(column, result.columns[group.baseline], of_the_link(result.variables))) {
        result.warnings.push_back(
            fmt::format("{} is set against {}, which is on another link. Add an uncompressed run on its own",
                        column.name, result.columns[group.baseline].name));
        return;
      }
      for (const RunResult& run : column.runs) {
        if (std::isnan(run.real_link_rate)) continue;
        const std::string emulated = run.option("bandwidth");
        const bool is_hidden =
            !emulated.empty() && run.real_link_rate > kUnlikeLinks * parse_bandwidth("bandwidth", emulated);
        // Memory's speed is no link's, and its measurement scatters.
        links.emplace_back(
            run.hosts == 1 || is_hidden ? HUGE_VAL : std::min(run.real_link_rate, kFastestGlancedRate),
            fmt::format("{} ran on {}", run.path.string(),
                        run.hosts == 1
                            ? "one host"
                            : fmt::format("{} hosts at {}", run.hosts, human_bandwidth(run.real_link_rate))));
      }
    }
    const auto [slow, fast] = std::minmax_element(links.begin(), links.end());
    if (links.empty() || fast->first <= kUnlikeLinks * slow->first) continue;
    result.warnings.push_back(fmt::format("times from different links are pooled or ranked here: {}; {}",
                                          slow->second, fast->second));
    return;
  }
}

void warn_of_uneven_speed(Columns& result) {
  std::vector<std::pair<double, std::string>> times;
  for (const Column& column : result.columns) {
    std::vector<double> seconds;
    for (const RunResult& run : column.runs) {
      for (const EpochResult& epoch : run.epochs) {
        if (std::isfinite(epoch.compute_seconds)) seconds.push_back(epoch.compute_seconds);
      }
    }
    if (!seconds.empty()) times.emplace_back(median_of(std::move(seconds)), column.name);
  }
  if (times.empty()) return;
  const auto [fast, slow] = std::minmax_element(times.begin(), times.end());
  if (slow->first < std::max(kUnevenRatio * fast->first, fast->first + kUnevenSeconds)) return;
  result.warnings.push_back(
      fmt::format("an epoch's compute, which no codec changes, took {} for {} but {} for {}. The speed-ups "
                  "may be due to other load on "
                  "the machine; repeat the runs while it is idle",
                  human_seconds(slow->first), slow->second, human_seconds(fast->first), fast->second));
}

}  // namespace trainctl
