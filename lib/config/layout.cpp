#include "lib/config/layout.h"

#include <fmt/ranges.h>

#include <set>

#include "lib/comm/host.h"
#include "lib/config/run_config.h"
#include "lib/core/error.h"
#include "lib/text/units.h"

namespace trainctl {
namespace {

constexpr int64_t kLargestGlobalBatch = 1 << 24;

void check_devices(const Layout& l) {
  if ((l.gpus.empty() ? 0 : 1) + (l.num_gpus > 0 ? 1 : 0) + (l.cpu_replicas > 1 ? 1 : 0) > 1)
    refuse("--gpus, --num-gpus and --cpu-replicas each choose the devices. Keep one of them");
  if (l.store != StoreKind::nccl) return;
  if (!l.uses_gpus()) refuse("--kv-store nccl needs GPUs. Add --gpus, or use --kv-store device");
  if (std::set(l.gpus.begin(), l.gpus.end()).size() < l.gpus.size())
    refuse("NCCL cannot put two replicas on one GPU. List each of --gpus once, or use --kv-store device");
}

void resolve_ranks(Layout& l, const LaunchConfig& launch, const Settings& given, std::optional<int> ranks) {
  const std::string store = l.store_name();
  if (!l.is_distributed()) {
    if (l.workers > 1 || l.servers > 0 || launch.places_ranks()) {
      refuse(
          "-n, -s, -H, --net-interface and --mpirun-arg are for several processes, which --kv-store {} does "
          "not use. Add --kv-store dist_sync",
          store);
    }
    if (ranks > 1) refuse("--kv-store {} uses one process, not {}. Start it without mpirun", store, *ranks);
    return;
  }
  const bool has_servers = l.store != StoreKind::dist_allreduce;
  if (!has(given, "num-servers")) l.servers = has_servers ? 1 : 0;
  if (!has(given, "num-workers")) l.workers = ranks ? std::max(1, *ranks - l.servers) : 2;
  if (has_servers && l.servers == 0)
    refuse("--kv-store {} needs a server. Use -s 1, or --kv-store dist_allreduce", store);
  if (!has_servers && l.servers > 0) refuse("--kv-store {} has no server. Drop -s", store);
  if (ranks && l.servers + l.workers != *ranks) {
    refuse("the job has {} ranks, but -s {} and -n {} need {}. Start that many, or change the flags", *ranks,
           l.servers, l.workers, l.servers + l.workers);
  }
  if (l.servers + l.workers > kMostRanks)
    refuse("-n and -s come to more than {} ranks, which is the limit", kMostRanks);
}

/// A flag that gives the batch, and how many such batches make the global one.
struct BatchFlag {
  const char* key;
  int& value;
  int multiplier;
};

/// Returns the flag that decided.
BatchFlag resolve_batch(Layout& l, const Settings& given) {
  const int devices = l.workers * l.devices_per_worker();
  const std::array<BatchFlag, 3> flags{{{"global-batch-size", l.global_batch, 1},
                                        {"batch-size", l.worker_batch, l.workers},
                                        {"device-batch-size", l.device_batch, devices}}};
  const auto* found =
      std::find_if(flags.begin(), flags.end(), [&](const BatchFlag& f) { return has(given, f.key); });
  const BatchFlag& first = found != flags.end() ? *found : flags[1];
  const int64_t global = int64_t{first.value} * first.multiplier;
  if (global > kLargestGlobalBatch)
    refuse("--{} {} makes a global batch past the limit of {}", first.key, first.value, kLargestGlobalBatch);
  const int64_t parts = int64_t{devices} * l.passes / first.multiplier;
  if (const int64_t below = first.value / parts * parts; below != first.value) {
    refuse("--{} {} does not split evenly into {} parts, one for each device{}. Use {}{}", first.key,
           first.value, parts, l.passes > 1 ? " and pass" : "", below > 0 ? fmt::format("{} or ", below) : "",
           below + parts);
  }
  for (const BatchFlag& flag : flags) {
    const auto implied = static_cast<int>(global / flag.multiplier);
    if (has(given, flag.key) && flag.value != implied)
      refuse("--{} {} contradicts --{} {}. Keep one of them", flag.key, flag.value, first.key, first.value);
    flag.value = implied;
  }
  return first;
}

void resolve_bn_group(RunConfig& c, const Settings& given) {
  Layout& l = c.layout;
  if (c.tuning.freezes_statistics && is_typed(given, "bn-group"))
    refuse("--bn-group has no effect under --freeze-statistics 1. Drop one of them");
  if (has(given, "bn-group") && l.pass_size() % l.bn_group == 0) return;
  if (is_typed(given, "bn-group")) {
    std::vector<int> divisors;
    for (int divisor = 1; divisor <= l.pass_size(); ++divisor) {
      if (l.pass_size() % divisor == 0) divisors.push_back(divisor);
    }
    refuse("--bn-group {} does not divide a device's pass of {}. Use one of {}", l.bn_group, l.pass_size(),
           fmt::join(divisors, ", "));
  }
  l.bn_group = l.pass_size();
  const std::string& network = c.model.spec.network;
  if (l.pass_size() == l.global_batch || c.tuning.freezes_statistics ||
      (!network.empty() && !family_of(network).has_batch_norm))
    return;
  c.notices.push_back(fmt::format(
      "BatchNorm takes its statistics over {0} examples here, and over another number on another layout. "
      "--bn-group {0} fixes it",
      l.pass_size()));
}

}  // namespace

std::vector<std::string> store_names() {
  return {"local", "device", "nccl", "dist_sync", "dist_device_sync", "dist_async", "dist_allreduce"};
}

std::string Layout::batch_arithmetic() const {
  return fmt::format("global batch {} = {} x {} x {}{}", global_batch, counted(workers, "worker"),
                     counted(devices_per_worker(), "device"), device_batch,
                     passes > 1 ? fmt::format(" (in {} passes of {})", passes, pass_size()) : "");
}

void resolve_layout(RunConfig& c, const Settings& given, std::optional<int> ranks) {
  if (c.layout.store == StoreKind::dist_device_sync) c.layout.store = StoreKind::dist_sync;
  check_devices(c.layout);
  resolve_ranks(c.layout, c.launch, given, ranks);
  if (const BatchFlag batch = resolve_batch(c.layout, given);
      batch.multiplier > 1 && !c.optimizer.base_batch) {
    c.notices.push_back(fmt::format(
        "this layout makes the global batch {0} times --{1} {2}, and the rate is not scaled for that. Add "
        "--lr-base-batch {2} to scale it, or use --global-batch-size {2} to keep the batch",
        batch.multiplier, batch.key, batch.value));
  }
  resolve_bn_group(c, given);
}

}  // namespace trainctl
