#pragma once

#include "lib/config/options.h"

// How a global batch is spread over ranks, devices and passes.
namespace trainctl {

/// What the flags alone settle: the store, the devices of a worker, and which of them go together.
void check_layout_flags(TrainOptions& options);

/// The numbers of workers and servers, and every size of batch. `ranks` is the size of the job, or nothing
/// before it is launched. Returns what the user should know about how this layout changes the result.
std::vector<std::string> resolve_layout(TrainOptions& options, std::optional<int> ranks);

int devices_per_worker(const TrainOptions& options);
bool uses_gpus(const TrainOptions& options);
/// Those who hold a residual: the workers, or with no server, the devices.
int codec_workers(const TrainOptions& options);

// These need resolve_layout.
int global_batch(const TrainOptions& options);
int pass_size(const TrainOptions& options);
/// This one also needs the number of examples.
int64_t steps_per_epoch(const TrainOptions& options);
/// Such as "global batch 384 = 3 workers x 4 devices x 32".
std::string batch_arithmetic(const TrainOptions& options);

}  // namespace trainctl
