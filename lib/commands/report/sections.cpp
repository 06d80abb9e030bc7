#include "lib/commands/report/sections.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "lib/base/text/units.h"
#include "lib/commands/report/answer_first.h"
#include "lib/commands/report/run_figures.h"
#include "lib/commands/report/samples.h"
#include "lib/commands/report/timing.h"

namespace trainctl {
namespace {

using Best = Row::Best;

Cell cell_of(double value, const std::string& text) {
  return std::isfinite(value) ? Cell{text, value} : Cell{};
}
Cell percent(double fraction) { return cell_of(100 * fraction, fmt::format("{:.2f}%", 100 * fraction)); }
Cell seconds(double value) { return cell_of(value, fmt::format("{:.2f} s", value)); }
Cell between(Cell cell, double low, double high) {
  cell.low = low;
  cell.high = high;
  return cell;
}
Cell around(const Cell& cell, double margin) {
  return between(cell, cell.value - margin, cell.value + margin);
}
Cell bytes(double count, double margin = 0) { return around(cell_of(count, human_bytes(count)), margin); }

Cell with_margin(Cell cell, double margin) {
  if (!cell.text.empty() && margin >= 0.005) cell.interval = fmt::format("± {:.2f}", margin);
  return around(cell, margin);
}

/// A ratio's interval is lopsided, which matters only when it is wide.
Cell speedup(const Ratio& ratio) {
  constexpr double kWide = 1.25;
  Cell cell = cell_of(ratio.value, fmt::format("{:.2f}x", ratio.value));
  if (!(ratio.high > kWide * ratio.value))
    return between(with_margin(cell, ratio.high - ratio.value), ratio.low, ratio.high);
  const auto bound = [](double value) { return fmt::format("{:.{}f}", value, value < 10 ? 1 : 0); };
  cell.interval =
      ratio.high < 999 ? fmt::format("({} to {})", bound(ratio.low), bound(ratio.high)) : "(uncertain)";
  return between(cell, ratio.low, ratio.high);
}

/// Says so if only some of the runs have the figure.
Cell of_some(Cell cell, size_t have, size_t all) {
  if (have > 0 && have < all) cell.text += fmt::format(" ({} of {})", have, all);
  cell.runs = have;
  return cell;
}

/// Then the difference is not that of the two means.
std::string shared_seeds_note(const Inference& difference, const Samples& ours, const Samples& baseline) {
  const bool left_some_out =
      difference.method == Method::paired && difference.runs < std::max(ours.size(), baseline.size());
  return left_some_out ? fmt::format(" (on {} shared seeds)", difference.runs) : "";
}

Sample accuracy_at(const RunResult& run, size_t epoch) {
  return {run.at(epoch, &EpochResult::val_accuracy), run.at(epoch, &EpochResult::val_examples),
          swings_until(run, epoch), run.option("freeze") == "all"};
}

class Builder {
 public:
  explicit Builder(Comparison& comparison)
      : result_(comparison),
        columns_(comparison.columns),
        base_(comparison.baselines.of_column),
        comparisons_(std::max<size_t>(1, columns_.size() - comparison.baselines.groups.size())),
        timings_(columns_.begin(), columns_.end()) {}

  void add_epoch(int epoch) {
    result_.sections.push_back({epoch, {}});
    const auto times = sample_columns(
        all_runs, [&](const RunResult& run) { return Sample{run.at(epoch, &EpochResult::wall_seconds)}; });
    const auto accuracies =
        sample_columns(all_runs, [&](const RunResult& run) { return accuracy_at(run, epoch); });
    add_times({"epoch-time", fmt::format("epoch {} time", epoch), "epoch time", "time_s"}, times, true);
    add_accuracy(fmt::format("epoch {} validation accuracy", epoch), "val_accuracy", accuracies,
                 [](size_t) { return true; });
  }

  void add_summary() {
    result_.sections.emplace_back();
    add_extent();
    add_speed();
    if (!result_.options.target_accuracy.empty())
      add_costs_to(parse_target_accuracy(result_.options.target_accuracy));
    add_row({"bytes", "bytes a step", "bytes a step", "bytes_per_step", 0, Best::least},
            [&](size_t i) { return bytes(mean_of_epochs(columns_[i], &EpochResult::bytes_per_step)); });
    add_row({"gc-error", "codec error", "codec error", "gc_error", 6}, [&](size_t i) {
      const double error = mean_of_epochs(columns_[i], &EpochResult::codec_error);
      return cell_of(error, fmt::format("{:.3g}", error));
    });
    if (is_blank(rows().back())) rows().pop_back();
    const auto best = [](const RunResult& run) {
      return greatest_of(series_of(run, &EpochResult::val_accuracy));
    };
    add_row({"best-accuracy", "best validation accuracy", "best accuracy", "best_val_accuracy_percent", 2,
             Best::greatest},
            [&](size_t i) { return percent(mean_of(of_summarized_runs(columns_[i], best))); });
    const std::vector<Samples> finals = sample_columns(
        summarized_runs, [](const RunResult& run) { return accuracy_at(run, last_epoch(run)); });
    add_accuracy("final validation accuracy", "final_val_accuracy", finals,
                 [&](size_t i) { return is_comparable(i); });
    std::vector<Standing> standings;
    for (size_t i = 0; i < columns_.size(); ++i) {
      Standing& standing = standings.emplace_back(Standing{speedup_of(i)});
      const Samples& baseline = finals[base_[i]];
      if (i == base_[i] || finals[i].size() == 0 || baseline.size() == 0 || !is_comparable(i)) continue;
      const Inference difference = finals[i].minus(baseline, differences_);
      standing.accuracy = verdict_on(difference);
      if (columns_.size() > kMostSentences) continue;
      const std::string base = result_.name_of(base_[i]), speed = standing.speed_clause(base);
      result_.findings.push_back(
          fmt::format("{} {}.{}", result_.name_of(i),
                      standing.accuracy->clause(base + shared_seeds_note(difference, finals[i], baseline)),
                      speed.empty() ? "" : " It " + speed + '.'));
    }
    result_.answer = answer_of(result_, standings);
  }

  void add_methods() {
    std::vector<std::string>& lines = result_.methods;
    for (const Method method : methods_) lines.emplace_back(describe(method));
    if (is_floored_)
      lines.emplace_back(
          "Where seeds agree more closely than the validation set's size can show, that size sets the "
          "interval.");
    if (comparisons_ > 1) {
      lines.push_back(fmt::format("Intervals are widened by Bonferroni's rule for {} and {}.",
                                  counted(static_cast<int64_t>(differences_), "difference"),
                                  counted(static_cast<int64_t>(comparisons_), "speed-up")));
    }
    if (std::any_of(timings_.begin(), timings_.end(),
                    [](const Timing& t) { return t.rests_on_epochs() && t.seconds().margin > 0; }))
      lines.emplace_back(
          "With one seed, a time's interval comes from its epochs. Another run may differ by more.");
    if (const std::string& key = result_.options.best_over; !key.empty()) {
      lines.push_back(fmt::format(
          "Each configuration is at its best {}, chosen on the validation set, which flatters its accuracy.",
          key));
      result_.footnotes.push_back(fmt::format("The {} was chosen on the validation set.", key));
    }
    if (std::none_of(columns_.begin(), columns_.end(), has_projected_times)) return;
    double worst = 0;
    for (const Timing& timing : timings_) worst = std::max(worst, timing.projection_margin());
    lines.push_back(fmt::format(
        "Times marked * are projected from a few steps on their link. The machine's unevenness leaves "
        "up to {:.0f}% open.",
        std::ceil(100 * worst)));
    result_.footnotes.emplace_back("* Projected from a few timed steps.");
  }

 private:
  std::vector<Row>& rows() { return result_.sections.back().rows; }
  static bool is_blank(const Row& row) {
    return std::all_of(row.cells.begin(), row.cells.end(),
                       [](const Cell& cell) { return cell.text.empty(); });
  }

  const RunResult& furthest_run(size_t i) const {
    const auto runs = summarized_runs(columns_[i]);
    return **std::max_element(runs.begin(), runs.end(), [](const RunResult* a, const RunResult* b) {
      return last_epoch(*a) < last_epoch(*b);
    });
  }

  /// A run that is under way is not set against one that has come further.
  bool is_comparable(size_t i) const {
    const RunResult& run = furthest_run(i);
    const RunResult& base = furthest_run(base_[i]);
    // A log does not say.
    const auto is_over = [](const RunResult& r) { return r.status == "finished" && !r.config.empty(); };
    return (is_over(run) && is_over(base)) || last_epoch(run) == last_epoch(base);
  }

  Ratio speedup_of(size_t i) const {
    const Ratio ratio = timings_[i].speedup_over(timings_[base_[i]], comparisons_);
    return i == base_[i] ? Ratio{ratio.value} : ratio;
  }

  Cell marked(Cell cell, size_t i) const {
    if (std::isfinite(cell.value) && has_projected_times(columns_[i])) cell.text += '*';
    return cell;
  }

  std::vector<Samples> sample_columns(std::vector<const RunResult*> (*runs_of)(const Column&),
                                      const std::function<Sample(const RunResult&)>& sample) const {
    std::vector<Samples> all(columns_.size());
    for (size_t i = 0; i < all.size(); ++i) {
      for (const RunResult* run : runs_of(columns_[i])) all[i].add(run->option("seed"), sample(*run));
    }
    return all;
  }

  void add_row(Row row, const std::function<Cell(size_t)>& cell) {
    for (size_t i = 0; i < columns_.size(); ++i) row.cells.push_back(cell(i));
    rows().push_back(std::move(row));
  }

  void add_for_programs(const std::string& key, const std::function<double(size_t)>& value) {
    add_row({.key = key, .decimals = 3}, [&](size_t i) { return Cell{.value = value(i)}; });
  }

  void add_times(Row row, const std::vector<Estimate>& times,
                 const std::function<Cell(size_t, Cell)>& finish) {
    row.decimals = 3;
    row.best = Best::least;
    add_row(row, [&](size_t i) {
      return finish(i, marked(with_margin(seconds(times[i].value), times[i].margin), i));
    });
    add_for_programs(row.key.substr(0, row.key.rfind('_')) + "_margin_s",
                     [&](size_t i) { return times[i].margin; });
  }

  void add_times(const Row& row, const std::vector<Samples>& samples, bool counts_runs) {
    std::vector<Estimate> times;
    for (const Samples& some : samples) times.push_back(some.infer());
    add_times(row, times, [&](size_t i, const Cell& cell) {
      return counts_runs ? of_some(cell, samples[i].size(), columns_[i].runs.size()) : cell;
    });
  }

  void add_extent() {
    if (const std::string& key = result_.options.best_over; !key.empty()) {
      add_row({.figure = "best-value",
               .label = "best " + key,
               .heading = key,
               .key = "best_value",
               .holds_words = true},
              [&](size_t i) { return Cell{applies_to(columns_[i], key) ? columns_[i].option(key) : ""}; });
    }
    if (std::any_of(columns_.begin(), columns_.end(),
                    [](const Column& column) { return column.runs.size() > 1; })) {
      add_row({"seeds", "seeds", "seeds", "seeds", 0}, [&](size_t i) {
        const size_t used = summarized_runs(columns_[i]).size();
        const size_t all = columns_[i].runs.size();
        return Cell{used == all ? std::to_string(all) : fmt::format("{} of {}", used, all),
                    static_cast<double>(used)};
      });
    }
    add_row({"epochs", "epochs", "epochs", "epochs", 0}, [&](size_t i) {
      const RunResult& run = furthest_run(i);
      return Cell{
          fmt::format("{}{}", last_epoch(run), run.status == "finished" ? "" : " (" + run.status + ")"),
          static_cast<double>(last_epoch(run))};
    });
  }

  void add_speed() {
    add_times(
        {"training-time", "training time", "training time", "training_time_s"},
        sample_columns(summarized_runs,
                       [](const RunResult& run) { return Sample{total_seconds(run, last_epoch(run))}; }),
        false);
    add_times({"mean-epoch-time", "time an epoch", "mean epoch", "mean_epoch_time_s"},
              sample_columns(summarized_runs,
                             [](const RunResult& run) {
                               return Sample{mean_of(series_of(run, &EpochResult::wall_seconds))};
                             }),
              false);
    std::vector<Estimate> medians;
    for (const Timing& timing : timings_) medians.push_back(timing.seconds());
    add_times({"epoch-time", "median epoch time", "epoch time", "median_epoch_time_s"}, medians,
              [](size_t, const Cell& cell) { return cell; });
    add_for_programs("projection_margin_percent", [&](size_t i) {
      return has_projected_times(columns_[i]) ? 100 * timings_[i].projection_margin() : NAN;
    });
    if (columns_.size() < 2) return;
    add_row({"speedup", "speed-up", "speed-up", "speedup", 3, Best::greatest}, [&](size_t i) {
      const Cell cell = speedup(speedup_of(i));
      return i == base_[i] ? around(cell, 0) : marked(cell, has_projected_times(columns_[i]) ? i : base_[i]);
    });
    add_for_programs("speedup_low", [&](size_t i) { return speedup_of(i).low; });
    add_for_programs("speedup_high", [&](size_t i) { return speedup_of(i).high; });
  }

  void add_costs_to(double target) {
    const auto costs = [&](double (*total)(const RunResult&, size_t)) {
      return sample_columns(
          all_runs, [&](const RunResult& run) { return Sample{total(run, epochs_to_reach(run, target))}; });
    };
    const auto row = [&](const char* what, const char* key) {
      const std::string label = fmt::format("{} to {:g}%", what, 100 * target);
      return Row{fmt::format("{}-to-target", what), label, label, key, 0, Best::least};
    };
    const size_t first = rows().size();
    add_times(row("time", "time_to_target_s"), costs(total_seconds), true);
    const std::vector<Samples> sent = costs(total_bytes);
    add_row(row("bytes", "bytes_to_target"), [&](size_t i) {
      return of_some(bytes(sent[i].mean(), sent[i].infer().margin), sent[i].size(), columns_[i].runs.size());
    });
    for (size_t i = 0; i < columns_.size(); ++i) {
      const auto reaches = [&](const RunResult& run) { return epochs_to_reach(run, target) > 0; };
      if (std::none_of(columns_[i].runs.begin(), columns_[i].runs.end(), reaches))
        rows()[first].cells[i].text = rows().back().cells[i].text = "not reached";
    }
  }

  /// A link changes no weight, so the same difference on another link is no further chance of a false one.
  size_t count_differences(const std::vector<Samples>& samples) const {
    const Variables link = of_the_link(result_.variables);
    std::set<std::pair<std::string, std::string>> distinct;
    for (size_t i = 0; i < columns_.size(); ++i) {
      if (i != base_[i])
        distinct.emplace(name_without(columns_[i].name, link),
                         fmt::format("{} {}", samples[i].mean(), samples[base_[i]].mean()));
    }
    return std::max<size_t>(1, distinct.size());
  }

  Verdict verdict_on(const Inference& difference) const {
    return {difference, result_.options.equal_within, differences_};
  }

  void note_method(const Inference& inference) {
    if (std::isfinite(inference.margin)) methods_.insert(inference.method);
    is_floored_ = is_floored_ || inference.is_floored;
  }

  void add_accuracy(const std::string& label, const std::string& key, const std::vector<Samples>& samples,
                    const std::function<bool(size_t)>& comparable) {
    const bool is_summary = result_.sections.back().epoch == 0;
    add_row({"accuracy", label, "accuracy", key + "_percent", 2, Best::greatest}, [&](size_t i) {
      return of_some(around(percent(samples[i].mean()), 100 * samples[i].infer().margin), samples[i].size(),
                     is_summary ? 0 : columns_[i].runs.size());
    });
    add_row({"accuracy", "95% interval", "", key + "_margin_points"}, [&](size_t i) {
      const Inference own = samples[i].infer();
      note_method(own);
      return cell_of(100 * own.margin, fmt::format("± {:.2f}", 100 * own.margin));
    });
    if (columns_.size() < 2) return;
    std::vector<Inference> differences(columns_.size());
    differences_ = count_differences(samples);
    for (size_t i = 0; i < differences.size(); ++i) {
      if (i != base_[i] && comparable(i))
        note_method(differences[i] = samples[i].minus(samples[base_[i]], differences_));
    }
    add_row({"difference", "points from baseline", "points from baseline", key + "_difference_points"},
            [&](size_t i) {
              const Inference& d = differences[i];
              if (!std::isfinite(d.value)) return Cell{.runs = 0};
              const std::string margin =
                  std::isfinite(d.margin) ? fmt::format(" ± {:.2f}", 100 * d.margin) : "";
              return Cell{fmt::format("{:+.2f}{}{}", 100 * d.value, margin,
                                      shared_seeds_note(d, samples[i], samples[base_[i]])),
                          100 * d.value, 100 * d.margin, d.runs};
            });
    add_row({.figure = "verdict",
             .label = "verdict",
             .heading = "verdict",
             .key = key + "_verdict",
             .holds_words = true},
            [&](size_t i) {
              const Verdict verdict = verdict_on(differences[i]);
              if (i == base_[i]) return Cell{"baseline"};
              return verdict.is_known() ? Cell{.text = verdict.word(), .word = verdict.word_for_programs()}
                                        : Cell{};
            });
    add_row({"verdict", "equal within", "", key + "_equal_within_points", 1}, [&](size_t i) {
      const double bound = verdict_on(differences[i]).equal_within();
      return cell_of(bound, fmt::format("{:.1f} points", bound));
    });
    if (is_blank(rows().back())) rows().back().figure.clear();
    add_row({.key = key + "_settling_seeds", .decimals = 0},
            [&](size_t i) { return Cell{.value = verdict_on(differences[i]).seeds_to_settle()}; });
  }

  Comparison& result_;
  const std::vector<Column>& columns_;
  const std::vector<size_t>& base_;
  size_t comparisons_;
  size_t differences_ = 1;  // Of accuracy, in the last section.
  std::vector<Timing> timings_;
  std::set<Method> methods_;
  bool is_floored_ = false;
};

}  // namespace

void add_sections(Comparison& comparison) {
  Builder builder(comparison);
  for (const int epoch : comparison.options.epochs) builder.add_epoch(epoch);
  builder.add_summary();
  builder.add_methods();
}

}  // namespace trainctl
