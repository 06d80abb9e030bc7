#pragma once

#include "lib/base/text/json.h"
#include "lib/distributed/kvstore/step_model.h"
#include "lib/training/config/run_config.h"

namespace trainctl {

struct Candidate {
  std::string name;
  std::string flags;  ///< That select it in `train`.
  StepCost cost;
  /// Only a candidate with a harshness may be recommended. Of several that are about as fast, the least harsh
  /// wins.
  std::optional<int> harshness;
  CompressionConfig compression;
};

/// What `explain` found out. The first candidate is the uncompressed one.
struct Findings {
  std::string network;
  int64_t parameters = 0;
  std::string store;
  int global_batch = 0;
  int64_t steps_per_epoch = 0;
  std::string device;
  double step_seconds = 0;  ///< Without communication.
  bool step_measured = true;
  Link link;
  bool link_measured = true;
  std::vector<double> bandwidths;  ///< Those that were given, of which the link has the first.
  std::vector<Candidate> candidates;
  int sampled_classes = 0;  ///< Their rows are then the first bucket.
  /// What trains this job, but for the flags of its store and its codec. Empty for a model that trainctl
  /// lacks.
  std::string command;
  /// Whether the candidates that have a harshness are exactly the settings that --gc-type auto could choose.
  bool gives_advice = true;
};

/// The predictions for each candidate, as --json prints them.
Json answer_of(const Findings& findings);

}  // namespace trainctl
