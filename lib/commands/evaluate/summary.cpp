#include "lib/commands/evaluate/summary.h"

#include <fmt/ranges.h>

#include "lib/base/text/json.h"
#include "lib/base/text/units.h"

namespace trainctl {
namespace {

constexpr int kWidestPrintedMatrix = 20;
constexpr size_t kWidestJsonMatrix = 2000;

std::string percent(double share) { return fmt::format("{:.2f}%", 100 * share); }
std::string recall_text(const ClassTally& tally) {
  return tally.examples > 0 ? percent(recall_of(tally)) : "-";
}

std::string matrix_text(const Evaluation& result, const std::vector<std::string>& names) {
  const auto classes = static_cast<int>(names.size());
  if (classes > kWidestPrintedMatrix)
    return "The confusion matrix is too wide to print; see --json and --html.\n";
  Table table{{{"", "class", "images", "accuracy"}}, 2};
  for (int c = 0; c < classes; ++c) {
    table.rows.front().push_back(fmt::format("as {}", c));
    table.rows.push_back({std::to_string(c), names[c], std::to_string(result.tallies[c].examples),
                          recall_text(result.tallies[c])});
    for (int predicted = 0; predicted < classes; ++predicted)
      table.rows.back().push_back(std::to_string(result.count(c, predicted)));
  }
  return table.as_text();
}

}  // namespace

std::vector<std::string> headlines(const Evaluation& result, std::optional<int> top_k) {
  const Metrics& totals = result.totals;
  std::vector lines{fmt::format(
      "accuracy {} on {}, loss {:.4f}", accuracy_text(totals.correct / totals.examples, totals.examples),
      counted(std::llround(totals.examples), "image"), totals.loss / totals.examples)};
  if (top_k)
    lines.push_back(fmt::format("top-{} accuracy {}", *top_k,
                                accuracy_text(totals.correct_top_k / totals.examples, totals.examples)));
  lines.push_back(fmt::format("as means over classes: balanced accuracy (recall) {}, precision {}, F1 {}",
                              percent(balanced_accuracy(result.tallies)),
                              percent(mean_over_classes(result.tallies, precision_of)),
                              percent(mean_over_classes(result.tallies, f1_of))));
  lines.push_back(fmt::format("calibration error {:.3f}", calibration_error(result.guesses)));
  return lines;
}

Table answered_table(const Evaluation& result) {
  Table table{{{"--min-probability", "answered", "accuracy of those answers"}}};
  for (const auto& [threshold, share, accuracy] : answered_by_threshold(result.guesses)) {
    table.rows.push_back({fmt::format("{:g}", threshold), percent(share),
                          share > 0 ? accuracy_text(accuracy, share * result.totals.examples) : "-"});
  }
  return table;
}

Table class_scores(const Evaluation& result, const std::vector<std::string>& names) {
  Table table{{{"class", "images", "precision", "recall", "F1"}}};
  for (size_t c = 0; c < names.size(); ++c) {
    const ClassTally& tally = result.tallies[c];
    if (tally.examples + tally.predicted == 0) continue;
    table.rows.push_back({names[c], with_commas(tally.examples), percent(precision_of(tally)),
                          recall_text(tally), percent(f1_of(tally))});
  }
  return table;
}

std::string summary_text(const Evaluation& result, const std::vector<std::string>& names,
                         std::optional<int> top_k) {
  return fmt::format("{}\n\n{}\n{}\n{}", fmt::join(headlines(result, top_k), "\n"),
                     class_scores(result, names).as_text(), answered_table(result).as_text(),
                     matrix_text(result, names));
}

std::string summary_json(const Evaluation& result, const std::vector<std::string>& names,
                         std::optional<int> top_k) {
  const Metrics& totals = result.totals;
  Json json{{"examples", std::llround(totals.examples)},
            {"accuracy", totals.correct / totals.examples},
            {"loss", totals.loss / totals.examples}};
  if (top_k) json["top_k_accuracy"] = totals.correct_top_k / totals.examples;
  json["accuracy_interval"] = accuracy_interval(totals.correct / totals.examples, totals.examples);
  json["calibration_error"] = calibration_error(result.guesses);
  for (const auto& [threshold, share, accuracy] : answered_by_threshold(result.guesses))
    json["answered"].push_back({{"min_probability", threshold}, {"share", share}, {"accuracy", accuracy}});
  json["balanced_accuracy"] = balanced_accuracy(result.tallies);
  json["precision"] = mean_over_classes(result.tallies, precision_of);
  json["recall"] = balanced_accuracy(result.tallies);
  json["f1"] = mean_over_classes(result.tallies, f1_of);
  for (size_t c = 0; c < names.size(); ++c) {
    const ClassTally& tally = result.tallies[c];
    const bool occurs = tally.examples + tally.predicted > 0;
    const Json recall = tally.examples > 0 ? Json(recall_of(tally)) : Json();
    json["per_class"].push_back({{"name", names[c]},
                                 {"examples", tally.examples},
                                 {"accuracy", recall},
                                 {"precision", occurs ? Json(precision_of(tally)) : Json()},
                                 {"recall", recall},
                                 {"f1", occurs ? Json(f1_of(tally)) : Json()}});
  }
  json["confusion_matrix"] = nullptr;
  if (names.size() <= kWidestJsonMatrix) {
    std::vector matrix(names.size(), std::vector<int64_t>(names.size()));
    for (const auto& [classes, count] : result.confusion) matrix[classes.first][classes.second] = count;
    json["confusion_matrix"] = matrix;
  }
  return json_text(json) + '\n';
}

}  // namespace trainctl
