#include "lib/commands/report/compare.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "lib/base/core/error.h"
#include "lib/base/text/text.h"
#include "lib/commands/report/best_over.h"
#include "lib/commands/report/sections.h"
#include "lib/commands/report/side_effects.h"
#include "lib/training/config/json_settings.h"

namespace trainctl {
namespace {

constexpr double kUsuallyEqualWithin = 2;

CompareOptions with_defaults(CompareOptions options, const CompareOptions& usual) {
  if (options.epochs.empty()) options.epochs = usual.epochs;
  if (options.target_accuracy.empty()) options.target_accuracy = usual.target_accuracy;
  if (options.figures.empty()) options.figures = usual.figures;
  if (options.equal_within == 0)
    options.equal_within = usual.equal_within > 0 ? usual.equal_within : kUsuallyEqualWithin;
  return options;
}

/// The flag that was chosen over, if any.
std::string choose_best(Columns& all, const std::string& asked, const std::string& usual) {
  const std::string& named = asked.empty() ? usual : asked;
  if (named.empty() || named == "none") return "";
  std::string key = as_recorded(named).first;
  if (asked.empty() && std::count(all.variables.begin(), all.variables.end(), key) == 0) return "";
  keep_best_over(all, key);
  return key;
}

Baselines choose_baselines(Columns& all, const std::string& asked, const std::string& usual) {
  const auto chosen = [&](const std::string& wanted) {
    Baselines baselines = find_baselines(all, wanted);
    warn_of_links(all, baselines, !wanted.empty());
    return baselines;
  };
  if (!asked.empty()) return chosen(asked);
  try {
    return chosen(usual);
  } catch (const Error&) {
    all.warnings.push_back(fmt::format("the sweep's baseline, {}, is not one of these columns", usual));
    return chosen("");
  }
}

void warn_of_failures(Columns& all) {
  size_t failures = 0;
  for (const Column& column : all.columns) {
    for (const RunResult& run : column.runs) {
      if (run.status == "failed" && ++failures <= kMostSentences)
        all.warnings.push_back(
            fmt::format("{} failed{}{}", run.path.string(), run.error.empty() ? "" : ": ", run.error));
    }
  }
  if (failures > kMostSentences)
    all.warnings.push_back(fmt::format("{} more runs failed", failures - kMostSentences));
}

/// Logs and the runs of earlier releases have only their steps' time and bytes. If any run lacks totals, all
/// are counted by their steps alone. Returns a warning if that drops the totals of other runs.
std::optional<std::string> count_alike(std::vector<RunResult>& runs) {
  const auto has_totals = [](const RunResult& run) {
    return std::ranges::none_of(run.epochs, [](const EpochResult& e) { return std::isnan(e.wall_seconds); });
  };
  const auto without = std::ranges::find_if_not(runs, has_totals);
  if (without == runs.end()) return std::nullopt;
  const bool drops_some =
      std::ranges::any_of(runs, [&](const RunResult& run) { return !run.epochs.empty() && has_totals(run); });
  for (RunResult& run : runs) {
    run.startup_seconds = run.startup_bytes = 0;
    for (EpochResult& epoch : run.epochs) {
      if (epoch.other_bytes > 0) epoch.bytes_per_step -= epoch.other_bytes / epoch.steps;
      epoch.wall_seconds = epoch.seconds;
      epoch.other_bytes = 0;
    }
  }
  if (!drops_some) return std::nullopt;
  return fmt::format(
      "{} records only its steps, so all times and bytes here leave out starting, validation and saving",
      without->path.string());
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

const Row* Section::find(std::string_view name) const {
  const auto found = std::find_if(rows.begin(), rows.end(),
                                  [&](const Row& row) { return row.figure == name || row.key == name; });
  return found == rows.end() ? nullptr : &*found;
}

std::vector<std::string> figure_names() {
  return {"seeds",         "epochs",          "best-value", "accuracy",        "difference",
          "verdict",       "best-accuracy",   "epoch-time", "speedup",         "time-to-target",
          "training-time", "mean-epoch-time", "bytes",      "bytes-to-target", "gc-error"};
}

std::vector<std::string> parse_figures(const std::string& list) {
  std::vector<std::string> figures;
  for (const std::string& word : split(list, ",")) {
    const std::string figure = normal_key(word) == "speed-up" ? "speedup" : normal_key(word);
    if (!figure.empty() && std::count(figures.begin(), figures.end(), figure) == 0) figures.push_back(figure);
  }
  return figures;
}

void check_options(const CompareOptions& options) {
  if (!options.target_accuracy.empty()) parse_target_accuracy(options.target_accuracy);
  const std::vector<std::string> known = figure_names();
  for (const std::string& figure : options.figures) {
    if (std::count(known.begin(), known.end(), figure) == 0)
      refuse("--columns has no \"{}\".{} It takes {}", figure, suggestion(figure, known),
             fmt::join(known, ", "));
  }
}

Comparison compare(std::vector<RunResult> runs, const CompareOptions& options, const CompareOptions& usual) {
  Comparison comparison{.options = with_defaults(options, usual)};
  check_options(comparison.options);
  for (const std::string& figure : options.figures) {
    if (figure.ends_with("-to-target") && comparison.options.target_accuracy.empty())
      refuse("--columns {} needs a --target-accuracy. Add one", figure);
  }
  const std::optional<std::string> left_out = count_alike(runs);
  Columns all = make_columns(std::move(runs));
  if (left_out) all.warnings.push_back(*left_out);
  warn_of_failures(all);
  comparison.options.best_over = choose_best(all, options.best_over, usual.best_over);
  comparison.baselines = choose_baselines(all, options.baseline, usual.baseline);
  comparison.columns = std::move(all.columns);
  comparison.variables = std::move(all.variables);
  comparison.warnings = std::move(all.warnings);
  comparison.labels = Labels(options.labels, comparison.columns);
  add_sections(comparison);
  return comparison;
}

}  // namespace trainctl
