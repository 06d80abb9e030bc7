#pragma once

#include <vector>

#include "lib/engine/backend/bucket.h"
#include "lib/engine/backend/device.h"
#include "lib/engine/graph/graph.h"

namespace trainctl {

/// After a training segment's ops, its bucket's gradients are final and its weights are not read again.
struct Segment {
  std::vector<Op> ops;
  Bucket bucket;
};

/// One pass over a batch, as plain data that any back end can run.
struct Program {
  std::vector<Op> before_step;  ///< Ahead of the first of several passes.
  /// Where classes are sampled: they bring a step's rows from the tables, before any pass.
  std::vector<Op> gathers;
  std::vector<Segment> segments;
  View examples, images, logits, metrics, tallies;
  size_t input_bytes = 0;
  size_t dataset_bytes = 0;
  size_t arena_bytes = 0;
  size_t sample_bytes = 0;

  std::vector<Bucket> buckets() const;
  /// Of all segments.
  std::vector<Op> ops() const;
};

struct PlanOptions {
  bool training = true;
  int batch = 1;
  int norm_groups = 1;  ///< BatchNorm takes its statistics over this many equal runs of the batch.
  PixelStatistics pixels;
  float label_smoothing = 0;
  int top_k = 1;
  Target target;
  int passes = 1;  ///< That make up a step. Together they move the running statistics once.
  bool bfloat16 = false;
  int resident_images = 0;  ///< Above 0, batches name their images among this many in Space::dataset.
  /// Spares backward a pass over each concatenation, for memory that grows with the square of their depth.
  bool keeps_normalized = false;
  std::vector<float> class_weights;
  bool freezes_statistics = false;  ///< BatchNorm uses its running statistics, and leaves them as they are.
  bool is_late = false;  ///< Parameters whose schedule ends early need no gradient any more, and get zeros.
};

/// Differentiates, fuses, cuts and places a model, and verifies the result.
Program plan(const Graph& graph, const PlanOptions& options);

/// Allocates what these programs of one model need. They share an arena, so they run one at a time.
void allocate_for(Memory& memory, const Graph& graph, std::initializer_list<const Program*> programs);

}  // namespace trainctl
