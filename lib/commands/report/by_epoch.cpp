#include "lib/commands/report/by_epoch.h"

#include <fmt/core.h>

#include <set>

#include "lib/base/text/csv.h"
#include "lib/base/text/text.h"
#include "lib/training/config/options.h"

namespace trainctl {
namespace {

/// The seed has a column whether it varies or not.
std::set<std::string> varied_flags(const std::vector<const RunResult*>& runs) {
  std::set<std::string> keys;
  for (const RunResult* run : runs) {
    for (const auto& entry : run->config) keys.insert(entry.first);
  }
  std::erase_if(keys, [&](const std::string& key) {
    const auto agrees = [&](const RunResult* run) { return run->option(key) == runs.front()->option(key); };
    return key == "seed" || meaning_of(key).effect == Effect::none || std::ranges::all_of(runs, agrees);
  });
  return keys;
}

std::string value_cell(const std::string& value) {
  return parse_number<double>(value) ? value : csv_text(value);
}

std::string figure_cell(double value, bool is_whole) {
  return !std::isfinite(value) ? "" : is_whole ? fmt::format("{:.0f}", value) : fmt::format("{}", value);
}

}  // namespace

std::string csv_by_epoch(const std::vector<Column>& columns, const Labels& labels) {
  std::vector<const RunResult*> runs;
  for (const Column& column : columns) {
    for (const RunResult& run : column.runs) {
      if (!run.epochs.empty()) runs.push_back(&run);
    }
  }
  const std::set<std::string> flags = varied_flags(runs);
  const std::span<const EpochKey> figures = epoch_keys().subspan(1);  // A log has no "epoch" of its own.
  std::string text = "name,run,seed,projected";
  for (const std::string& key : flags) text += ',' + csv_text(key);
  text += ",epoch";
  // The flag --lr may have a column too.
  for (const EpochKey& key : figures)
    text += fmt::format(",{}{}", key.figure == &EpochResult::rate ? "epoch_" : "", key.name);
  text += ",elapsed_s,total_bytes\n";

  for (const Column& column : columns) {
    for (const RunResult& run : column.runs) {
      std::string start =
          fmt::format("{},{},{},{}", csv_text(labels.shown(column.name)), csv_text(run.path.string()),
                      value_cell(run.option("seed")), run.is_projected());
      for (const std::string& key : flags) start += ',' + value_cell(run.option(key));
      double seconds = run.startup_seconds, bytes = run.startup_bytes;
      for (size_t number = 0; const EpochResult& epoch : run.epochs) {
        text += fmt::format("{},{}", start, ++number);
        for (const EpochKey& key : figures) text += ',' + figure_cell(epoch.*key.figure, key.is_whole);
        seconds += std::fmax(epoch.wall_seconds, epoch.seconds);
        bytes += epoch.push_bytes + epoch.pull_bytes + std::fmax(0, epoch.other_bytes);
        text += fmt::format(",{},{}\n", figure_cell(seconds, false), figure_cell(bytes, true));
      }
    }
  }
  return text;
}

}  // namespace trainctl
