#pragma once

#include <optional>
#include <string>
#include <vector>

#include "lib/config/settings.h"

namespace trainctl {

enum class StoreKind { local, device, nccl, dist_sync, dist_device_sync, dist_async, dist_allreduce };
/// In the order of StoreKind.
std::vector<std::string> store_names();

/// How a global batch is spread over ranks, devices and passes.
struct Layout {
  StoreKind store = StoreKind::device;
  int workers = 1;
  int servers = 0;
  int max_staleness = 4;
  // One of these three chooses a worker's devices.
  std::vector<int> gpus;
  int num_gpus = 0;
  int cpu_replicas = 1;

  int worker_batch = 128;
  int device_batch = 0;
  int global_batch = 0;
  int passes = 1;
  int bn_group = 0;

  std::string store_name() const { return store_names()[static_cast<size_t>(store)]; }
  bool is_distributed() const { return store >= StoreKind::dist_sync; }
  bool is_asynchronous() const { return store == StoreKind::dist_async; }
  bool uses_gpus() const { return !gpus.empty() || num_gpus > 0; }
  int devices_per_worker() const { return std::max({static_cast<int>(gpus.size()), num_gpus, cpu_replicas}); }
  /// Those who hold a residual: the workers, or with no server, the devices.
  int codec_workers() const { return is_distributed() ? workers : devices_per_worker(); }
  int pass_size() const { return device_batch / passes; }
  /// Such as "global batch 384 = 3 workers x 4 devices x 32".
  std::string batch_arithmetic() const;
};

struct RunConfig;

/// The ranks and every size of batch, with notices of how they change the result. `ranks` is the size of the
/// job, or nothing before it is launched.
void resolve_layout(RunConfig& config, const Settings& given, std::optional<int> ranks);

}  // namespace trainctl
