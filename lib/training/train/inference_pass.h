#pragma once

#include "lib/training/checkpoint/checkpoint.h"
#include "lib/training/train/job_site.h"

namespace trainctl {

/// Gives every rank the model of rank 0.
void share_model(ModelState& model, const Group& group);

struct InferencePass {
  const Graph& graph;
  const ModelState& model;
  const Dataset* images;          ///< Null on a server.
  std::vector<int64_t> examples;  ///< Of the whole job. Each worker takes its share.
  int tta = 0;
};

/// Gets an example's place in the data and the graph's outputs for it. Returns whether to go on.
using OutputVisitor = std::function<bool(int64_t example, std::span<const float> outputs)>;

/// A collective. Each worker visits the readable examples of its share, on a device of its own.
void infer_each(const InferencePass& pass, const JobSite& site, const OutputVisitor& visit);

}  // namespace trainctl
