#include "lib/commands/report/same_inputs.h"

namespace trainctl {
namespace {

struct Input {
  std::vector<std::string> keys;  ///< The flags that say where it lies.
  std::string RunResult::*content;
};

/// The same for every way to write the same paths from this working directory.
std::string place_of(const RunResult& run, const Input& input) {
  // Built-in and cached data has no path, and its name stands for one.
  std::string place = input.content == &RunResult::content ? run.option("dataset") : "";
  for (const std::string& key : input.keys) {
    std::error_code unreadable;
    if (run.config.contains(key))
      place +=
          key + '=' + (fs::weakly_canonical(fs::absolute(run.option(key)), unreadable) / "").string() + '\n';
  }
  return place;
}

void unify(std::vector<RunResult>& runs, const Input& input) {
  const bool is_data = input.content == &RunResult::content;
  std::map<std::string, const RunResult*> first_with;
  // Records that know the content go first, so that older ones can join them.
  for (const bool knows_content : {true, false}) {
    for (RunResult& run : runs) {
      const std::string content = run.*input.content;
      if (run.config.empty() || content.empty() == knows_content) continue;
      // A file that has changed in its place keeps one spelling of its path, so that compare warns of it.
      const std::vector marks{knows_content ? content : is_data ? run.fingerprint : "", place_of(run, input)};
      const RunResult* first = &run;
      for (const std::string& mark : marks) {
        if (first == &run && !mark.empty() && first_with.contains(mark)) first = first_with.at(mark);
      }
      for (const std::string& mark : {content, is_data ? run.fingerprint : "", place_of(run, input)})
        first_with.try_emplace(mark, &run);
      if (first == &run) continue;
      if (!knows_content) run.*input.content = first->*input.content;
      for (const std::string& key : input.keys) {
        run.config.erase(key);
        if (first->config.contains(key)) run.config[key] = first->option(key);
      }
    }
  }
}

/// A repeat records the absolute path of a network's file. Only the place counts, since two classes of one
/// file may have the same layers.
void unify_networks(std::vector<RunResult>& runs) {
  std::map<std::string, std::string> first_spelling;
  for (RunResult& run : runs) {
    if (run.network_fingerprint.empty()) continue;
    const std::string place = place_of(run, {{"network"}, &RunResult::network_fingerprint});
    run.config["network"] = first_spelling.try_emplace(place, run.option("network")).first->second;
  }
}

}  // namespace

void unify_inputs(std::vector<RunResult>& runs) {
  unify(runs,
        {{"data-dir", "data-train", "data-val", "val-dir", "labels", "val-labels"}, &RunResult::content});
  unify(runs, {{"init-weights"}, &RunResult::weights_fingerprint});
  unify(runs, {{"gc-plugin"}, &RunResult::plugin_checksum});
  unify_networks(runs);
}

}  // namespace trainctl
