#pragma once

#include <span>
#include <string>

#include "lib/training/checkpoint/weights.h"

namespace trainctl {

enum class PredictionFormat { text, json, csv };

/// Prints each image's likeliest classes. Text and CSV leave at once. JSON waits, since half of it is no
/// JSON.
class PredictionPrinter {
 public:
  /// An image whose likeliest class is below `min_probability` gets no class.
  PredictionPrinter(PredictionFormat format, const TrainedModel& model, int top_k, double min_probability)
      : format_(format), model_(model), top_k_(top_k), min_probability_(min_probability) {}

  void add(const std::string& image, std::span<const float> logits);
  int64_t count() const { return count_; }
  void finish() const;

 private:
  PredictionFormat format_;
  const TrainedModel& model_;
  int top_k_;
  double min_probability_;
  int64_t count_ = 0;
  std::string json_items_;
};

}  // namespace trainctl
