#pragma once

#include "lib/training/train/step_costs.h"

// For `explain --tensors`: a model of which only the tensors' shapes and the step's time are known.
namespace trainctl {

/// The trained tensors of a safetensors file, in buckets as a network's would be. It reads only the header.
std::vector<Bucket> buckets_of_file(const fs::path& file);

/// Times each codec on random values in the first buckets, and scales that to the rest. A third of the step
/// is taken to be the forward pass, and backward to spend the same time on each element.
StepCosts estimate_step_costs(Device& device, const std::vector<Bucket>& buckets, int servers,
                              const CostRequest& request);

}  // namespace trainctl
