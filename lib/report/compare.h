#pragma once

#include "lib/report/columns.h"
#include "lib/report/manifest.h"

namespace trainctl {

/// A cell that has neither text nor a value is missing.
struct Cell {
  std::string text;            ///< For people.
  double value = NAN;          ///< For programs, in the row's unit.
  double margin = NAN;         ///< Of a difference.
  std::optional<size_t> runs;  ///< That it comes from, in a row where that may be fewer than all.
};

struct Row {
  std::string label;
  std::string key;  ///< In JSON and CSV. It ends in its unit.
  int decimals = 2;
  std::vector<Cell> cells;
};

struct Section {
  int epoch = 0;  ///< 0 is the summary.
  std::vector<Row> rows;
};

/// What every format shows.
struct Comparison {
  std::string title;
  std::vector<Column> columns;
  size_t baseline = 0;
  std::vector<Section> sections;
  std::vector<std::string> findings;  ///< A sentence for each column but the baseline, unless they are many.
  std::vector<std::string> methods;   ///< What the intervals are.
  std::vector<std::string> warnings;
};

/// `usual_baseline` serves if the options have none, and it fits one column.
Comparison compare(std::vector<RunResult> runs, const CompareOptions& options,
                   const std::string& usual_baseline = "");

/// From 0 to 1, given as 0.9, 90 or 90%.
double parse_target_accuracy(const std::string& text);

/// The last epoch that was validated, or if none was, the last of all. Epochs count from 1.
size_t last_epoch(const RunResult& run);
/// The runs that the summary is of: the finished ones, or if there are none, those that have come furthest.
std::vector<const RunResult*> summarized_runs(const Column& column);
/// A figure in all epochs that have it.
std::vector<double> series_of(const RunResult& run, double EpochResult::*figure);

}  // namespace trainctl
