#pragma once

#include "data/dataset.h"
#include "lib/compress/codec.h"
#include "lib/optim/schedule.h"
#include "lib/train/options.h"
#include "models/zoo.h"

// Options are checked and completed in three steps, each as soon as what it needs is known, so that bad input
// is refused before long work. Every rank reaches the same result.
namespace trainctl {

/// What needs only the flags.
void resolve_flags(TrainOptions& options);

/// The numbers of workers and servers. `ranks` is the size of the job, or nothing before it is launched.
void resolve_ranks(TrainOptions& options, std::optional<int> ranks);

/// What ranks that do not read the data need to know about it.
struct DataSummary {
  std::string name;
  int64_t train_examples = 0;
  int64_t val_examples = 0;
  std::vector<std::string> class_names;
  std::string fingerprint;
  std::vector<std::string> notices;
};
DataSummary summarize(const Data& data);

void resolve_for_data(TrainOptions& options, const DataSummary& data);

// Resolved options, in the terms of the parts that they configure.
DataSpec data_spec(const TrainOptions& options);
ModelSpec model_spec(const TrainOptions& options);
PixelStatistics pixel_statistics(const TrainOptions& options);
int global_batch(const TrainOptions& options);
int64_t steps_per_epoch(const TrainOptions& options);
UpdateRule update_rule(const TrainOptions& options);
Schedule schedule(const TrainOptions& options);
CodecConfig codec_config(const TrainOptions& options);

}  // namespace trainctl
