#include "lib/commands/report/run_figures.h"

#include <algorithm>

#include "lib/commands/report/statistics.h"

namespace trainctl {

size_t last_epoch(const RunResult& run) {
  size_t epoch = run.epochs.size();
  while (epoch > 0 && std::isnan(run.epochs[epoch - 1].val_accuracy)) --epoch;
  return epoch == 0 ? run.epochs.size() : epoch;
}

size_t epochs_to_reach(const RunResult& run, double accuracy) {
  const auto first = std::find_if(run.epochs.begin(), run.epochs.end(),
                                  [&](const EpochResult& e) { return e.val_accuracy >= accuracy; });
  return first == run.epochs.end() ? 0 : first - run.epochs.begin() + 1;
}

std::vector<double> series_of(const RunResult& run, double EpochResult::*figure) {
  std::vector<double> values;
  for (const EpochResult& epoch : run.epochs) {
    if (std::isfinite(epoch.*figure)) values.push_back(epoch.*figure);
  }
  return values;
}

std::vector<double> swings_until(const RunResult& run, size_t epoch) {
  constexpr size_t kMost = 6;
  constexpr double kDrop = 0.6;
  const auto rate = [&](size_t e) { return run.at(e, &EpochResult::rate); };
  const auto accuracy = [&](size_t e) { return run.at(e, &EpochResult::val_accuracy); };
  const auto follows_a_drop = [&](size_t e) {
    return run.option("lr-schedule") == "step" && rate(e) < kDrop * rate(e - 1);
  };
  std::vector<double> swings;
  for (size_t e = std::min(epoch, run.epochs.size()); e >= 3 && swings.size() < kMost; --e) {
    const double swing = accuracy(e) - 2 * accuracy(e - 1) + accuracy(e - 2);
    if (follows_a_drop(e) || follows_a_drop(e - 1) || !std::isfinite(swing)) continue;
    // std::fmin passes over a rate that is unknown.
    swings.push_back(swing * std::fmin(1, rate(epoch) / std::max({rate(e), rate(e - 1), rate(e - 2)})));
  }
  return swings;
}

double final_accuracy(const RunResult& run) { return run.at(last_epoch(run), &EpochResult::val_accuracy); }

double total_seconds(const RunResult& run, size_t epochs) {
  double total = epochs == 0 ? NAN : run.startup_seconds;
  for (size_t epoch = 1; epoch <= epochs; ++epoch) total += run.at(epoch, &EpochResult::wall_seconds);
  return total;
}

double total_bytes(const RunResult& run, size_t epochs) {
  double total = epochs == 0 ? NAN : run.startup_bytes;
  for (size_t epoch = 1; epoch <= epochs; ++epoch) {
    for (const auto part : {&EpochResult::push_bytes, &EpochResult::pull_bytes, &EpochResult::other_bytes})
      total += run.at(epoch, part);
  }
  return total;
}

std::vector<const RunResult*> all_runs(const Column& column) {
  std::vector<const RunResult*> runs;
  for (const RunResult& run : column.runs) runs.push_back(&run);
  return runs;
}

std::vector<const RunResult*> summarized_runs(const Column& column) {
  const auto progress = [](const RunResult* run) {
    return run->status == "finished" ? SIZE_MAX : last_epoch(*run);
  };
  std::vector<const RunResult*> runs = all_runs(column);
  size_t most = 0;
  for (const RunResult* run : runs) most = std::max(most, progress(run));
  std::erase_if(runs, [&](const RunResult* run) { return progress(run) < most; });
  return runs;
}

std::vector<double> of_summarized_runs(const Column& column,
                                       const std::function<double(const RunResult&)>& figure) {
  std::vector<double> values;
  for (const RunResult* run : summarized_runs(column)) {
    if (const double value = figure(*run); std::isfinite(value)) values.push_back(value);
  }
  return values;
}

double mean_of_epochs(const Column& column, double EpochResult::*figure) {
  return mean_of(
      of_summarized_runs(column, [&](const RunResult& run) { return mean_of(series_of(run, figure)); }));
}

bool has_projected_times(const Column& column) {
  return std::any_of(column.runs.begin(), column.runs.end(), std::mem_fn(&RunResult::is_projected));
}

}  // namespace trainctl
