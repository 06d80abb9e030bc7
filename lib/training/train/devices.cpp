#include "lib/training/train/devices.h"

#include "lib/engine/optim/optimizer.h"

namespace trainctl {
namespace {

/// How many images a GPU keeps: all, if they are small, in memory, and take little of its own.
int resident_images(const Data& data, const Graph& graph, const Device& device, size_t available) {
  const int64_t images = data.train->size() + data.val->size();
  const bool fits = static_cast<size_t>(images * graph.input_shape().elements()) <= available / 16;
  return device.info().asynchronous && !data.streams && is_small_image(graph.input_shape()) && fits
             ? static_cast<int>(images)
             : 0;
}

}  // namespace

std::unique_ptr<Device> make_worker_device(const RunConfig& config, int replica, int place_on_host,
                                           const Hardware& hardware) {
  const Layout& l = config.layout;
  const DeviceConfig& d = config.devices;
  if (!l.uses_gpus()) return hardware.cpu(std::max(1, d.threads / l.cpu_replicas));
  if (!l.gpus.empty()) return hardware.gpu({l.gpus[replica], d.deterministic, d.tf32});
  try {
    return hardware.gpu({place_on_host * l.num_gpus + replica, d.deterministic, d.tf32});
  } catch (const Error& error) {
    if (error.status() != kExitUsage) throw;
    refuse("--num-gpus {} is for each worker on a host, so this one needs {}", l.num_gpus, error.what());
  }
}

JobDemands demands_of(const RunConfig& config, int workers, int servers) {
  const CodecConfig& codec = config.compression.codec;
  const LocalSteps& rounds = config.compression.local;
  const OptimizerType& optimizer = type_of(config.optimizer.rule.kind);
  return {.threads = std::max(1, config.devices.threads / config.layout.devices_per_worker()),
          .optimizer_buffers = optimizer.moments + (config.optimizer.average_decay > 0 ? 1 : 0),
          .scratch_buffers = optimizer.scratch_buffers,
          .codec_buffers = (codec.kind != CodecKind::none ? 1 : 0) + (codec.momentum_first > 0 ? 1 : 0) +
                           (rounds.are_taken() ? 3 : 0) + (rounds.delay > 0 ? 1 : 0),
          .workers = workers,
          .servers = servers};
}

std::vector<PlannedDevice> plan_devices(const RunConfig& config, const Graph& graph, const Data& data,
                                        const Roster& roster, const Group& group, const Hardware& hardware) {
  const Layout& l = config.layout;
  const JobDemands demands = demands_of(config, roster.workers_on_machine, roster.servers_on_machine);
  std::vector<PlannedDevice> all(group.is_worker() ? l.devices_per_worker() : 0);
  for (int i = 0; i < std::ssize(all); ++i) {
    auto& [device, plan, bytes] = all[i];
    device = make_worker_device(config, i, roster.place_on_host, hardware);
    const int64_t replicas = l.uses_gpus()
                                 ? std::count(l.gpus.begin(), l.gpus.end(), l.gpus.empty() ? 0 : l.gpus[i])
                                 : l.cpu_replicas;
    const size_t available = device->free_bytes() / (l.num_gpus > 0 ? 1 : demands.workers * replicas);
    plan = plan_options(config, device->info().target, group.worker_index() * l.devices_per_worker() + i);
    // Images are mixed on the host.
    if (!config.data.mixing.is_on()) plan.resident_images = resident_images(data, graph, *device, available);
    check_fits(graph, plan, available, l.devices_per_worker(), demands);
    spend_spare_memory(graph, plan, available, demands);
    bytes = planned_bytes(graph, plan, l.devices_per_worker(), demands);
  }
  group.barrier();  // No rank takes memory until all have seen how much is free.
  return all;
}

}  // namespace trainctl
