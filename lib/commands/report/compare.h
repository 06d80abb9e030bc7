#pragma once

#include "lib/commands/report/baselines.h"
#include "lib/commands/report/labels.h"
#include "lib/commands/report/manifest.h"
#include "lib/commands/report/predictions.h"

namespace trainctl {

/// A cell that has neither text nor a value is missing.
struct Cell {
  std::string text;            ///< For people.
  double value = NAN;          ///< For programs, in the row's unit.
  double margin = NAN;         ///< Of a difference.
  std::optional<size_t> runs;  ///< That it comes from, in a row where that may be fewer than all.
  std::string interval;        ///< Of a time or a speed-up, for people.
  double low = NAN,
         high = NAN;  ///< The same for any figure, in the row's unit. They are equal for an exact one.
  std::string word;   ///< For programs, where a row of words gives people another.
};

/// One figure, of every column.
struct Row {
  enum class Best { neither, least, greatest };

  std::string figure;   ///< As --columns names it. Without that, the row is only for programs.
  std::string label;    ///< Beside the row.
  std::string heading;  ///< Above it, where it stands as a column.
  std::string key;      ///< In JSON and CSV. It ends in its unit.
  int decimals = 2;
  Best best = Best::neither;
  bool holds_words = false;
  std::vector<Cell> cells;
};

struct Section {
  int epoch = 0;  ///< 0 is the summary.
  std::vector<Row> rows;

  /// By its figure or its key; null if it has none.
  const Row* find(std::string_view name) const;
};

/// What every format shows.
struct Comparison {
  std::string title;
  CompareOptions options;
  std::vector<Column> columns;
  Variables variables;
  Baselines baselines;
  std::vector<Section> sections;
  Labels labels;
  /// What the reader came for, in a few sentences for each link. It stands before the tables.
  std::vector<std::string> answer;
  /// A sentence for each column but the baselines, unless they are many.
  std::vector<std::string> findings;
  std::vector<std::string> methods;    ///< What the intervals are.
  std::vector<std::string> footnotes;  ///< The least that must stay with a table, in a few words each.
  std::vector<std::string> warnings;
  Predictions predictions;

  std::string name_of(size_t column) const { return labels.shown(columns[column].name); }
};

/// Options that are not given come from `usual`, a sweep's own, where they fit these runs.
Comparison compare(std::vector<RunResult> runs, const CompareOptions& options,
                   const CompareOptions& usual = {});

/// Refuses what is wrong whatever the runs are.
void check_options(const CompareOptions& options);

/// What --columns may name.
std::vector<std::string> figure_names();
/// From a list with commas.
std::vector<std::string> parse_figures(const std::string& list);

/// From 0 to 1, given as 0.9, 90 or 90%.
double parse_target_accuracy(const std::string& text);

}  // namespace trainctl
