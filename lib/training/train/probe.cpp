#include "lib/training/train/probe.h"

#include <numeric>

#include "lib/base/os/machine.h"
#include "lib/engine/graph/sampling.h"
#include "lib/engine/layers/cost.h"
#include "lib/training/config/run_update.h"
#include "lib/training/train/devices.h"

namespace trainctl {
namespace {

/// Of forward passes, for each thread: a step of a few seconds.
constexpr double kMostFlops = 7e10;
constexpr int kSmallBatch = 16;

PlanOptions probe_plan(const Device& device, const Graph& graph, const RunConfig& c, const Roster& roster,
                       bool shares_only) {
  const DeviceInfo info = device.info();
  PlanOptions plan = plan_options(c, info.target);
  plan.passes = 1;
  const double cores =
      std::min<double>(info.threads, static_cast<double>(core_pool().cores) / roster.neighbours);
  const auto affordable =
      static_cast<int64_t>(kMostFlops * cores / static_cast<double>(forward_flops(step_model(graph))));
  const int64_t most =
      std::max<int64_t>(2, shares_only ? std::min<int64_t>(affordable, kSmallBatch) : affordable);
  if (!info.asynchronous && plan.batch > most) {
    plan.batch = static_cast<int>(most);
    plan.norm_groups = 1;
  }
  const JobDemands demands = demands_of(c, roster.workers_on_machine, roster.servers_on_machine);
  const size_t available = device.free_bytes() / (c.layout.num_gpus > 0 ? 1 : demands.workers);
  check_fits(graph, plan, available, c.layout.devices_per_worker(), demands);
  spend_spare_memory(graph, plan, available, demands);
  return plan;
}

std::vector<int64_t> probe_examples(const Dataset& data, int batch) {
  std::vector<int64_t> examples(int64_t{batch} * kMostProbeSteps);
  for (int64_t i = 0; i < std::ssize(examples); ++i) examples[i] = i % data.size();
  return examples;
}

}  // namespace

Probe::Probe(std::unique_ptr<Device> device, const Graph& graph, const RunConfig& c, const Dataset& data,
             const Roster& roster, bool shares_only)
    : plan_(probe_plan(*device, graph, c, roster, shares_only)),
      scale_(static_cast<double>(c.layout.pass_size()) / plan_.batch),
      passes_(c.layout.passes),
      replica_(std::move(device), graph, plan_),
      optimizer_(replica_.memory(), replica_.buckets(), update_rule(c), parameter_groups(c, graph),
                 c.optimizer.tables),
      loader_(data, probe_examples(data, plan_.batch),
              {plan_.batch, graph.input_shape().h, graph.input_shape().w, kImageChannels},
              c.data.augmentation, c.devices.data_threads) {
  replica_.prepare_training({});
  replica_.load(ModelState::initial(graph, c.seed));
}

std::vector<double> Probe::time_step() {
  const int buckets = static_cast<int>(replica_.buckets().size());
  std::vector<std::unique_ptr<DeviceTimer>> timers(buckets + 1);
  for (auto& timer : timers) timer = replica_.memory().device().make_timer();
  timers.front()->start();
  optimizer_.begin_step(++steps_, 0);
  const Batch& batch = loader_.next();
  const std::vector<int32_t>& rows = replica_.sample().draw_for(batch, steps_);
  if (IdleRows* idle_rows = optimizer_.idle_rows()) {
    idle_rows->catch_up(rows);
    idle_rows->note_step(rows, 0);
  }
  replica_.feed(batch);
  for (int bucket = 0; bucket < buckets; ++bucket) {
    replica_.finish_bucket(bucket);
    timers[bucket]->stop();
    timers[bucket + 1]->start();
  }
  for (int bucket = 0; bucket < buckets; ++bucket) optimizer_.update(bucket);
  timers.back()->stop();
  std::vector<double> seconds;
  for (const auto& timer : timers) seconds.push_back(timer->take_seconds());
  for (int bucket = 0; bucket < buckets; ++bucket) seconds[bucket] *= scale_;
  // Nothing is sent before the last pass.
  seconds[0] += (passes_ - 1) * std::accumulate(seconds.begin(), seconds.end() - 1, 0.0);
  return seconds;
}

}  // namespace trainctl
