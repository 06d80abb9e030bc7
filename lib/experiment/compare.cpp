#include "lib/experiment/compare.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <set>

#include "lib/core/text.h"

namespace trainctl {
namespace {

constexpr const char* kMissing = "-";
constexpr size_t kMostKeysInAName = 2;

std::string option(const RunResult& run, const std::string& key) {
  const auto found = run.config.find(key);
  return found == run.config.end() ? kMissing : found->second;
}

/// Columns are named by the options that differ, if those are few and tell the runs apart; else by folder.
std::vector<std::string> column_names(const std::vector<RunResult>& runs) {
  std::set<std::string> differing;
  for (const RunResult& run : runs) {
    for (const auto& [key, value] : run.config) {
      if (key != "output-dir" && value != option(runs.front(), key)) differing.insert(key);
    }
  }
  std::vector<std::string> by_option;
  std::vector<std::string> by_folder;
  for (const RunResult& run : runs) {
    std::string name;
    for (const std::string& key : differing)
      name += fmt::format("{}{}={}", name.empty() ? "" : " ", key, option(run, key));
    by_option.push_back(name);
    by_folder.push_back(run.folder.empty() ? "." : run.folder.string());
  }
  const bool distinct = std::set(by_option.begin(), by_option.end()).size() == runs.size();
  return distinct && !differing.empty() && differing.size() <= kMostKeysInAName ? by_option : by_folder;
}

std::string percentage(double fraction) { return fmt::format("{:.2f}%", 100 * fraction); }
std::string seconds(double value) { return fmt::format("{:.2f} s", value); }

double total_seconds(const RunResult& run) {
  double total = 0;
  for (const EpochResult& epoch : run.epochs) total += epoch.seconds;
  return total;
}

}  // namespace

Table compare_runs(const std::vector<RunResult>& runs, const std::vector<int>& epochs) {
  Table table{{column_names(runs)}};
  table.rows[0].insert(table.rows[0].begin(), "");
  const auto add_row = [&](const std::string& label, size_t epochs_needed,
                           const std::function<std::string(const RunResult&)>& cell) {
    auto& row = table.rows.emplace_back(1, label);
    for (const RunResult& run : runs)
      row.push_back(run.epochs.size() >= epochs_needed ? cell(run) : kMissing);
  };
  for (const int epoch : epochs) {
    add_row(fmt::format("epoch {} time", epoch), epoch,
            [&](const RunResult& r) { return seconds(r.epochs[epoch - 1].seconds); });
    add_row(fmt::format("epoch {} validation accuracy", epoch), epoch,
            [&](const RunResult& r) { return percentage(r.epochs[epoch - 1].val_accuracy); });
  }
  add_row("epochs", 0, [](const RunResult& r) {
    return fmt::format("{}{}", r.epochs.size(), r.status == "finished" ? "" : " (" + r.status + ")");
  });
  add_row("training time", 1, [](const RunResult& r) { return seconds(total_seconds(r)); });
  add_row("time an epoch", 1, [](const RunResult& r) {
    return seconds(total_seconds(r) / static_cast<double>(r.epochs.size()));
  });
  add_row("final validation accuracy", 1,
          [](const RunResult& r) { return percentage(r.epochs.back().val_accuracy); });
  add_row("bytes a step", 1, [](const RunResult& r) { return human_bytes(r.epochs.back().bytes_per_step); });
  return table;
}

}  // namespace trainctl
