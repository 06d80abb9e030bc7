#include "lib/config/layout.h"

#include <fmt/format.h>

#include <set>

#include "lib/comm/host.h"
#include "lib/core/error.h"
#include "lib/text/text.h"
#include "lib/text/units.h"
#include "models/zoo.h"

namespace trainctl {
namespace {

constexpr int kDefaultStaleness = 4;
constexpr int64_t kLargestGlobalBatch = 1 << 24;

bool has_servers(const TrainOptions& o) { return o.is_distributed() && o.kv_store != "dist_allreduce"; }

void check_devices(const TrainOptions& o) {
  if ((o.gpus.empty() ? 0 : 1) + (o.num_gpus > 0 ? 1 : 0) + (o.cpu_replicas > 1 ? 1 : 0) > 1) {
    refuse("--gpus, --num-gpus and --cpu-replicas each choose the devices. Keep one of them");
  }
  if (o.kv_store != "nccl") return;
  if (!uses_gpus(o)) refuse("--kv-store nccl needs GPUs. Add --gpus, or use --kv-store device");
  if (std::set(o.gpus.begin(), o.gpus.end()).size() < o.gpus.size()) {
    refuse("NCCL cannot put two replicas on one GPU. List each of --gpus once, or use --kv-store device");
  }
}

void resolve_ranks(TrainOptions& o, std::optional<int> ranks) {
  if (!o.is_distributed() && ranks > 1)
    refuse("--kv-store {} uses one process, not {}. Start it without mpirun", o.kv_store, *ranks);
  if (!o.is_distributed()) ranks = 1;
  const int servers = o.num_servers.value_or(has_servers(o) ? 1 : 0);
  const int workers = o.num_workers.value_or(ranks ? std::max(1, *ranks - servers) : 2);
  if (ranks && servers + workers != *ranks) {
    refuse("the job has {} ranks, but -s {} and -n {} need {}. Start that many, or change the flags", *ranks,
           servers, workers, servers + workers);
  }
  if (servers + workers > kMostRanks)
    refuse("-n and -s come to more than {} ranks, which is the limit", kMostRanks);
  o.num_servers = servers;
  o.num_workers = workers;
  if (o.gc_type != "none" && servers == 0 && codec_workers(o) == 1) {
    refuse("--gc-type {} can have no effect with one {} and no server. {}", o.gc_type,
           o.is_distributed() ? "worker" : "device",
           o.is_distributed() ? "Raise -n"
                              : "Add --kv-store dist_sync, or more devices with --gpus or --cpu-replicas");
  }
}

/// A flag that gives the batch, and how many such batches make the global one.
struct BatchFlag {
  const char* name;
  std::optional<int>& value;
  int multiplier;
};

/// Returns the flag that decided.
BatchFlag resolve_batch(TrainOptions& o) {
  const int devices = *o.num_workers * devices_per_worker(o);
  if (!o.global_batch_size && !o.device_batch_size && !o.batch_size) o.batch_size = kDefaultBatchSize;
  const std::array<BatchFlag, 3> flags{{{"--global-batch-size", o.global_batch_size, 1},
                                        {"--batch-size", o.batch_size, *o.num_workers},
                                        {"--device-batch-size", o.device_batch_size, devices}}};
  const BatchFlag& given =
      *std::find_if(flags.begin(), flags.end(), [](const BatchFlag& flag) { return flag.value.has_value(); });
  const int64_t global = int64_t{*given.value} * given.multiplier;
  if (global > kLargestGlobalBatch)
    refuse("{} {} makes a global batch past the limit of {}", given.name, *given.value, kLargestGlobalBatch);
  const int64_t parts = int64_t{devices} * o.accumulate / given.multiplier;
  if (const int64_t below = *given.value / parts * parts; below != *given.value) {
    refuse("{} {} does not split evenly into {} parts, one for each device{}. Use {}{}", given.name,
           *given.value, parts, o.accumulate > 1 ? " and pass" : "",
           below > 0 ? fmt::format("{} or ", below) : "", below + parts);
  }
  for (const BatchFlag& flag : flags) {
    const auto implied = static_cast<int>(global / flag.multiplier);
    if (flag.value.value_or(implied) != implied)
      refuse("{} {} contradicts {} {}. Keep one of them", flag.name, *flag.value, given.name, *given.value);
    flag.value = implied;
  }
  return given;
}

std::string divisors_of(int number) {
  std::vector<int> divisors;
  for (int divisor = 1; divisor <= number; ++divisor) {
    if (number % divisor == 0) divisors.push_back(divisor);
  }
  return fmt::format("{}", fmt::join(divisors, ", "));
}

}  // namespace

void check_layout_flags(TrainOptions& o) {
  if (o.kv_store == "dist_device_sync") o.kv_store = "dist_sync";
  const bool asks_for_ranks = o.num_workers.value_or(1) > 1 || o.num_servers.value_or(0) > 0 ||
                              !o.hostfile.empty() || !o.net_interface.empty() || !o.mpirun_args.empty();
  if (asks_for_ranks && !o.is_distributed()) {
    refuse(
        "-n, -s, -H, --net-interface and --mpirun-arg are for several processes, which --kv-store {} does "
        "not use. Add --kv-store dist_sync",
        o.kv_store);
  }
  if (has_servers(o) && o.num_servers == 0)
    refuse("--kv-store {} needs a server. Use -s 1, or --kv-store dist_allreduce", o.kv_store);
  if (!has_servers(o) && o.num_servers > 0) refuse("--kv-store {} has no server. Drop -s", o.kv_store);
  if (o.is_asynchronous()) o.max_staleness = o.max_staleness.value_or(kDefaultStaleness);
  if (o.max_staleness && !o.is_asynchronous())
    refuse("--max-staleness is for --kv-store dist_async. Drop it");
  check_devices(o);
}

std::vector<std::string> resolve_layout(TrainOptions& o, std::optional<int> ranks) {
  resolve_ranks(o, ranks);
  const BatchFlag given = resolve_batch(o);
  std::vector<std::string> notices;
  if (given.multiplier > 1 && !o.lr_base_batch) {
    notices.push_back(fmt::format(
        "this layout makes the global batch {0} times {1} {2}, and the rate is not scaled for that. Add "
        "--lr-base-batch {2} to scale it, or use --global-batch-size {2} to keep the batch",
        given.multiplier, given.name, *given.value));
  }
  const bool has_norms = o.network.empty() || family_of(o.network).has_batch_norm;
  if (!o.bn_group && has_norms && pass_size(o) < global_batch(o)) {
    notices.push_back(fmt::format(
        "BatchNorm takes its statistics over {0} examples here, and over another number on another layout. "
        "--bn-group {0} fixes it",
        pass_size(o)));
  }
  o.bn_group = o.bn_group.value_or(pass_size(o));
  if (pass_size(o) % *o.bn_group != 0) {
    refuse("--bn-group {} does not divide a device's pass of {}. Use one of {}", *o.bn_group, pass_size(o),
           divisors_of(pass_size(o)));
  }
  if (o.gc_type != "none" && !o.is_distributed() && o.kv_store != "local" && !uses_gpus(o)) {
    notices.push_back(fmt::format(
        "codes are added on the host, so under compression --kv-store {} works as local does", o.kv_store));
  }
  // An entry is twice the size of a float, and the pull is the union of all workers' entries.
  if (o.gc_ratio && *o.gc_ratio * (1 + codec_workers(o)) >= 1) {
    notices.push_back(
        fmt::format("with {}, --gc-ratio {:g} moves about as many bytes as no compression, or more",
                    counted(codec_workers(o), "worker"), *o.gc_ratio));
  }
  return notices;
}

int devices_per_worker(const TrainOptions& o) {
  return std::max({static_cast<int>(o.gpus.size()), o.num_gpus, o.cpu_replicas});
}

bool uses_gpus(const TrainOptions& o) { return !o.gpus.empty() || o.num_gpus > 0; }

int codec_workers(const TrainOptions& o) {
  return o.is_distributed() ? *o.num_workers : devices_per_worker(o);
}

int global_batch(const TrainOptions& o) { return *o.global_batch_size; }

int pass_size(const TrainOptions& o) { return *o.device_batch_size / o.accumulate; }

int64_t steps_per_epoch(const TrainOptions& o) { return *o.num_examples / global_batch(o); }

std::string batch_arithmetic(const TrainOptions& o) {
  return fmt::format(
      "global batch {} = {} x {} x {}{}", global_batch(o), counted(*o.num_workers, "worker"),
      counted(devices_per_worker(o), "device"), *o.device_batch_size,
      o.accumulate > 1 ? fmt::format(" (in {} passes of {})", o.accumulate, pass_size(o)) : "");
}

}  // namespace trainctl
