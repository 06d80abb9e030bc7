#include "lib/report/compare.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <numeric>
#include <set>

#include "lib/core/error.h"
#include "lib/report/samples.h"
#include "lib/text/text.h"
#include "lib/text/units.h"

namespace trainctl {
namespace {

constexpr size_t kMostSentences = 24;

Cell cell_of(double value, const std::string& text) {
  return std::isfinite(value) ? Cell{text, value} : Cell{};
}
Cell percent(double fraction) { return cell_of(100 * fraction, fmt::format("{:.2f}%", 100 * fraction)); }
Cell seconds(double value) { return cell_of(value, fmt::format("{:.2f} s", value)); }

/// Says so if only some of the runs have the figure.
Cell of_some(Cell cell, size_t have, size_t all) {
  if (have > 0 && have < all) cell.text += fmt::format(" ({} of {})", have, all);
  cell.runs = have;
  return cell;
}

Cell bytes(double count) { return cell_of(count, human_bytes(count)); }

double total_seconds(const RunResult& run, size_t epochs) {
  double total = epochs == 0 ? NAN : 0;
  for (size_t epoch = 1; epoch <= epochs; ++epoch) total += run.at(epoch, &EpochResult::seconds);
  return total;
}

double total_bytes(const RunResult& run, size_t epochs) {
  double total = epochs == 0 ? NAN : 0;
  for (size_t epoch = 1; epoch <= epochs; ++epoch)
    total += run.at(epoch, &EpochResult::push_bytes) + run.at(epoch, &EpochResult::pull_bytes);
  return total;
}

/// 0 if it never does.
size_t epochs_to_reach(const RunResult& run, double target) {
  const auto first = std::find_if(run.epochs.begin(), run.epochs.end(),
                                  [&](const EpochResult& e) { return e.val_accuracy >= target; });
  return first == run.epochs.end() ? 0 : first - run.epochs.begin() + 1;
}

std::vector<const RunResult*> all_runs(const Column& column) {
  std::vector<const RunResult*> runs;
  for (const RunResult& run : column.runs) runs.push_back(&run);
  return runs;
}

/// Then the difference is not that of the two means.
std::string shared_seeds_note(const Inference& difference, const Samples& ours, const Samples& baseline) {
  const bool left_some_out =
      difference.method == Method::paired && difference.runs < std::max(ours.size(), baseline.size());
  return left_some_out ? fmt::format(" (on {} shared seeds)", difference.runs) : "";
}

class Builder {
 public:
  explicit Builder(Comparison& comparison)
      : result_(comparison), columns_(comparison.columns), base_(comparison.baseline) {}

  void add_epoch(int epoch) {
    result_.sections.push_back({epoch, {}});
    const auto samples = [&](double EpochResult::*figure) {
      return sample_columns(all_runs, [&](const RunResult& run) {
        return Sample{run.at(epoch, figure), run.at(epoch, &EpochResult::val_examples)};
      });
    };
    const std::vector<Samples> times = samples(&EpochResult::seconds);
    const std::vector<Samples> accuracies = samples(&EpochResult::val_accuracy);
    add_row(fmt::format("epoch {} time", epoch), "time_s", 3, [&](size_t i) {
      return of_some(seconds(times[i].mean()), times[i].size(), columns_[i].runs.size());
    });
    add_accuracy(fmt::format("epoch {} validation accuracy", epoch), "val_accuracy", accuracies,
                 [](size_t) { return true; });
  }

  void add_summary(const std::string& target_accuracy) {
    result_.sections.emplace_back();
    if (std::any_of(columns_.begin(), columns_.end(),
                    [](const Column& column) { return column.runs.size() > 1; })) {
      add_row("seeds", "seeds", 0, [&](size_t i) {
        const size_t used = summarized_runs(columns_[i]).size();
        const size_t all = columns_[i].runs.size();
        return Cell{used == all ? std::to_string(all) : fmt::format("{} of {}", used, all),
                    static_cast<double>(used)};
      });
    }
    add_row("epochs", "epochs", 0, [&](size_t i) {
      const RunResult& run = furthest_run(i);
      return Cell{
          fmt::format("{}{}", last_epoch(run), run.status == "finished" ? "" : " (" + run.status + ")"),
          static_cast<double>(last_epoch(run))};
    });
    const auto epoch_times = [](const RunResult& run) { return series_of(run, &EpochResult::seconds); };
    add_means("training time", "training_time_s", 3, seconds,
              [](const RunResult& run) { return total_seconds(run, last_epoch(run)); });
    add_means("time an epoch", "mean_epoch_time_s", 3, seconds,
              [&](const RunResult& run) { return mean_of(epoch_times(run)); });
    const auto medians = add_means("median epoch time", "median_epoch_time_s", 3, seconds,
                                   [&](const RunResult& run) { return median_of(epoch_times(run)); });
    if (columns_.size() > 1) {
      add_row("speed-up", "speedup", 3, [&](size_t i) {
        const double ratio = medians[base_].mean() / medians[i].mean();
        return cell_of(ratio, fmt::format("{:.2f}x", ratio));
      });
    }
    if (!target_accuracy.empty()) {
      const double target = parse_target_accuracy(target_accuracy);
      add_cost_to(target, {"time", "time_to_target_s", 3}, seconds, total_seconds);
      add_cost_to(target, {"bytes", "bytes_to_target", 0}, bytes, total_bytes);
    }
    add_means("bytes a step", "bytes_per_step", 0, bytes,
              [](const RunResult& run) { return mean_of(series_of(run, &EpochResult::bytes_per_step)); });
    add_codec_error();
    add_means("best validation accuracy", "best_val_accuracy_percent", 2, percent,
              [](const RunResult& run) { return greatest_of(series_of(run, &EpochResult::val_accuracy)); });
    const std::vector<Samples> finals = sample_columns(summarized_runs, [](const RunResult& run) {
      return Sample{run.at(last_epoch(run), &EpochResult::val_accuracy),
                    run.at(last_epoch(run), &EpochResult::val_examples)};
    });
    add_accuracy("final validation accuracy", "final_val_accuracy", finals,
                 [&](size_t i) { return is_comparable(i); });
    for (size_t i = 0; i < columns_.size() && columns_.size() <= kMostSentences; ++i) {
      if (i != base_ && finals[i].size() > 0 && finals[base_].size() > 0 && is_comparable(i))
        result_.findings.push_back(sentence(i, finals, medians));
    }
    for (const Method method : methods_) result_.methods.emplace_back(describe(method));
  }

 private:
  const RunResult& furthest_run(size_t i) const {
    const auto runs = summarized_runs(columns_[i]);
    return **std::max_element(runs.begin(), runs.end(), [](const RunResult* a, const RunResult* b) {
      return last_epoch(*a) < last_epoch(*b);
    });
  }

  /// A run that is under way is not set against one that has come further.
  bool is_comparable(size_t i) const {
    const RunResult& run = furthest_run(i);
    const RunResult& base = furthest_run(base_);
    const auto is_over = [](const RunResult& r) {
      return r.status == "finished" && !r.config.empty();
    };  // A log does not say.
    return (is_over(run) && is_over(base)) || last_epoch(run) == last_epoch(base);
  }

  std::vector<Samples> sample_columns(std::vector<const RunResult*> (*runs_of)(const Column&),
                                      const std::function<Sample(const RunResult&)>& sample) const {
    std::vector<Samples> all(columns_.size());
    for (size_t i = 0; i < all.size(); ++i) {
      for (const RunResult* run : runs_of(columns_[i])) all[i].add(run->option("seed"), sample(*run));
    }
    return all;
  }

  void add_row(const std::string& label, const std::string& key, int decimals,
               const std::function<Cell(size_t)>& cell) {
    Row row{label, key, decimals, {}};
    for (size_t i = 0; i < columns_.size(); ++i) row.cells.push_back(cell(i));
    result_.sections.back().rows.push_back(std::move(row));
  }

  std::vector<Samples> add_means(const std::string& label, const std::string& key, int decimals,
                                 Cell (*cell)(double),
                                 const std::function<double(const RunResult&)>& figure) {
    std::vector<Samples> samples =
        sample_columns(summarized_runs, [&](const RunResult& run) { return Sample{figure(run)}; });
    add_row(label, key, decimals, [&](size_t i) { return cell(samples[i].mean()); });
    return samples;
  }

  /// Only where some run has one.
  void add_codec_error() {
    const auto errors = add_means(
        "codec error", "gc_error", 6,
        [](double error) { return cell_of(error, fmt::format("{:.3g}", error)); },
        [](const RunResult& run) { return mean_of(series_of(run, &EpochResult::codec_error)); });
    if (std::all_of(errors.begin(), errors.end(), [](const Samples& some) { return some.size() == 0; }))
      result_.sections.back().rows.pop_back();
  }

  void add_cost_to(double target, const Row& row, Cell (*cell)(double),
                   double (*total)(const RunResult&, size_t)) {
    const auto costs = sample_columns(
        all_runs, [&](const RunResult& run) { return Sample{total(run, epochs_to_reach(run, target))}; });
    add_row(fmt::format("{} to {:g}%", row.label, 100 * target), row.key, row.decimals, [&](size_t i) {
      const bool reached =
          std::any_of(columns_[i].runs.begin(), columns_[i].runs.end(), [&](const RunResult& run) {
            return greatest_of(series_of(run, &EpochResult::val_accuracy)) >= target;
          });
      return reached ? of_some(cell(costs[i].mean()), costs[i].size(), columns_[i].runs.size())
                     : Cell{.text = "not reached", .runs = 0};
    });
  }

  void add_accuracy(const std::string& label, const std::string& key, const std::vector<Samples>& samples,
                    const std::function<bool(size_t)>& comparable) {
    const bool is_summary = result_.sections.back().epoch == 0;
    add_row(label, key + "_percent", 2, [&](size_t i) {
      return of_some(percent(samples[i].mean()), samples[i].size(), is_summary ? 0 : columns_[i].runs.size());
    });
    add_row("95% interval", key + "_margin_points", 2, [&](size_t i) {
      const Inference own = samples[i].infer();
      if (std::isfinite(own.margin)) methods_.insert(own.method);
      return cell_of(100 * own.margin, fmt::format("± {:.2f}", 100 * own.margin));
    });
    if (columns_.size() < 2) return;
    std::vector<Inference> differences(columns_.size());
    for (size_t i = 0; i < differences.size(); ++i) {
      if (i != base_ && comparable(i)) differences[i] = samples[i].minus(samples[base_]);
      if (std::isfinite(differences[i].margin)) methods_.insert(differences[i].method);
    }
    add_row("points from baseline", key + "_difference_points", 2, [&](size_t i) {
      const Inference& d = differences[i];
      if (!std::isfinite(d.value)) return Cell{.runs = 0};
      const std::string margin = std::isfinite(d.margin) ? fmt::format(" ± {:.2f}", 100 * d.margin) : "";
      return Cell{
          fmt::format("{:+.2f}{}{}", 100 * d.value, margin, shared_seeds_note(d, samples[i], samples[base_])),
          100 * d.value, 100 * d.margin, d.runs};
    });
    add_row("verdict", key + "_verdict", 0, [&](size_t i) {
      const Inference& d = differences[i];
      if (i == base_) return Cell{"baseline"};
      return !std::isfinite(d.margin) ? Cell{}
                                      : Cell{d.is_noise()  ? "within noise"
                                             : d.value > 0 ? "better"
                                                           : "worse"};
    });
  }

  std::string sentence(size_t i, const std::vector<Samples>& finals,
                       const std::vector<Samples>& times) const {
    const Inference d = finals[i].minus(finals[base_]);
    const char* weight = !std::isfinite(d.margin)            ? "and its noise is unknown"
                         : d.is_noise()                      ? "which is within noise"
                         : d.method == Method::two_samplings ? "more than the validation set's sampling error"
                                                             : "more than noise explains";
    std::string text =
        fmt::format("{} ends {:.2f} points {} {}{}, {}.", columns_[i].name, std::abs(100 * d.value),
                    d.value < 0 ? "below" : "above", columns_[base_].name,
                    shared_seeds_note(d, finals[i], finals[base_]), weight);
    if (const double ratio = times[base_].mean() / times[i].mean(); std::isfinite(ratio))
      text += fmt::format(" It is {:.2f} times as fast{}.", ratio,
                          times[i].minus(times[base_]).is_noise() ? ", which is within noise" : "");
    return text;
  }

  Comparison& result_;
  const std::vector<Column>& columns_;
  size_t base_;
  std::set<Method> methods_;
};

void warn_of_failures(Comparison& comparison) {
  size_t failures = 0;
  for (const Column& column : comparison.columns) {
    for (const RunResult& run : column.runs) {
      if (run.status == "failed" && ++failures <= kMostSentences)
        comparison.warnings.push_back(
            fmt::format("{} failed{}{}", run.path.string(), run.error.empty() ? "" : ": ", run.error));
    }
  }
  if (failures > kMostSentences)
    comparison.warnings.push_back(fmt::format("{} more runs failed", failures - kMostSentences));
}

}  // namespace

double parse_target_accuracy(const std::string& text) {
  const std::string_view typed = trimmed(text);
  const bool has_sign = typed.ends_with('%');
  const double number = parse_number<double>(typed.substr(0, typed.size() - (has_sign ? 1 : 0))).value_or(0);
  if (!(number > 0 && number <= 100))
    refuse("--target-accuracy takes an accuracy such as 0.9, 90 or 90%, not \"{}\"", text);
  return has_sign || number > 1 ? number / 100 : number;
}

size_t last_epoch(const RunResult& run) {
  size_t epoch = run.epochs.size();
  while (epoch > 0 && std::isnan(run.epochs[epoch - 1].val_accuracy)) --epoch;
  return epoch == 0 ? run.epochs.size() : epoch;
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

std::vector<double> series_of(const RunResult& run, double EpochResult::*figure) {
  std::vector<double> values;
  for (const EpochResult& epoch : run.epochs) {
    if (std::isfinite(epoch.*figure)) values.push_back(epoch.*figure);
  }
  return values;
}

Comparison compare(std::vector<RunResult> runs, const CompareOptions& options,
                   const std::string& usual_baseline) {
  Columns grouped = make_columns(std::move(runs));
  Comparison comparison{.columns = std::move(grouped.columns), .warnings = std::move(grouped.warnings)};
  comparison.baseline = find_baseline(comparison.columns, options.baseline);
  try {
    if (options.baseline.empty()) comparison.baseline = find_baseline(comparison.columns, usual_baseline);
  } catch (const Error&) {
    comparison.warnings.push_back(
        fmt::format("the sweep's baseline, {}, is not one of these columns", usual_baseline));
  }
  Builder builder(comparison);
  for (const int epoch : options.epochs) builder.add_epoch(epoch);
  builder.add_summary(options.target_accuracy);
  warn_of_failures(comparison);
  return comparison;
}

}  // namespace trainctl
