#pragma once

#include "lib/base/text/table.h"
#include "lib/commands/evaluate/evaluation.h"

// An evaluation in words and figures. `names` are those of the model's outputs.
namespace trainctl {

/// The overall figures, a line each.
std::vector<std::string> headlines(const Evaluation& result, std::optional<int> top_k);
/// A row for each class that has images or was predicted.
Table class_scores(const Evaluation& result, const std::vector<std::string>& names);

/// For some thresholds of probability, the share of the images that are answered, and how rightly.
Table answered_table(const Evaluation& result);

std::string summary_text(const Evaluation& result, const std::vector<std::string>& names,
                         std::optional<int> top_k);
std::string summary_json(const Evaluation& result, const std::vector<std::string>& names,
                         std::optional<int> top_k);

}  // namespace trainctl
