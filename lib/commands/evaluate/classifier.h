#pragma once

#include "lib/training/checkpoint/weights.h"
#include "lib/training/replica/hardware.h"

namespace trainctl {

struct InferenceOptions {
  std::string checkpoint;
  int batch_size = 64;
  std::optional<int> gpu;
  std::optional<int> threads;
  std::optional<int> tta;  ///< Nothing: the run's.
};

/// Gets an example's index and its logits, or none if it turned out to be bad and is skipped.
using LogitsVisitor = std::function<void(int64_t, std::span<const float>)>;

/// Visits each example in order, and shows its progress.
void classify(const TrainedModel& model, const Dataset& dataset, const InferenceOptions& options,
              const Hardware& hardware, const LogitsVisitor& visit);

/// At most `count` classes, from the likeliest down; a tie goes to the first.
std::vector<int> likeliest_classes(std::span<const float> logits, size_t count);

}  // namespace trainctl
