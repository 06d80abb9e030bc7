#pragma once

#include "lib/engine/layers/draft.h"
#include "lib/engine/plan/program.h"

// The planner's four passes, in their order.
namespace trainctl {

/// The plain ops of the forward pass, the loss and the backward pass, which do not depend on
/// `options.target`. It reads the program's views of the batch and the metrics, and fills its `before_step`.
Draft differentiate(const Graph& graph, const PlanOptions& options, Program& program);

/// Rewrites plain ops into those that the target has, with the same result.
void fuse(Draft& draft, const PlanOptions& options);

/// Ends a segment wherever a bucket of gradients is finished. With `parts_classifier`, the classifier has the
/// first bucket to itself.
std::vector<Segment> cut_at_buckets(std::vector<Op> ops, const Graph& graph, bool parts_classifier);

/// In a model with so many trained elements, a bucket ends with the tensor that brings it to this size.
int64_t wanted_bucket_size(int64_t elements);

/// Gives every block an offset in the arena, sharing memory between blocks that are never alive together, and
/// rewrites the program's views. The logits stay alive to the end.
void place(Program& program, const std::vector<Block>& blocks, int weight_gradient_lag);

}  // namespace trainctl
