#pragma once

#include "data/dataset.h"
#include "lib/checkpoint/model_card.h"
#include "lib/config/codec_options.h"
#include "lib/config/layout.h"
#include "lib/optim/schedule.h"
#include "lib/plan/program.h"

// Options are checked and completed in steps, each as soon as what it needs is known, so that bad input
// is refused before long work. Every rank reaches the same result.
namespace trainctl {

/// What needs only the flags.
void resolve_flags(TrainOptions& options);

/// Takes the network, image shape and normalization of --init-weights, where no flag says otherwise.
void resolve_from_weights(TrainOptions& options, const ModelCard& card);
/// The network, and the options whose defaults depend on it. resolve_flags does this if it can.
void resolve_network(TrainOptions& options);

/// What ranks that do not read the data need to know about it.
struct DataSummary {
  std::string name;
  int64_t train_examples = 0;
  int64_t val_examples = 0;
  std::vector<std::string> class_names;
  std::string fingerprint;
  std::vector<std::string> notices;
  int64_t skipped_images = 0;
  bool large_images = false;
  bool streams = false;
};
DataSummary summarize(const Data& data);

void resolve_for_data(TrainOptions& options, const DataSummary& data);
void resolve_threads(TrainOptions& options, const DataSummary& data, int core_share);

// Resolved options, in the terms of the parts that they configure.
DataSpec data_spec(const TrainOptions& options);
ModelSpec model_spec(const TrainOptions& options);
ModelCard model_card(const TrainOptions& options, const DataSummary& data);
PlanOptions plan_options(const TrainOptions& options, const Target& target);
UpdateRule update_rule(const TrainOptions& options);
Schedule schedule(const TrainOptions& options);

}  // namespace trainctl
