#include "lib/training/train/step_costs.h"

#include <numeric>

#include "lib/base/core/stopwatch.h"
#include "lib/base/text/units.h"
#include "lib/training/train/codec_timing.h"
#include "lib/training/train/devices.h"
#include "lib/training/train/probe.h"

namespace trainctl {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RoundCost, push_bytes, pull_bytes, add_seconds, accept_seconds)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(BucketCost, encode_seconds, rounds)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StepCost, buckets, workers, servers, sizes_vary, local_steps, delay,
                                   overlapped_share)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StepCosts, device, timed_batch, of_candidates)

namespace {

constexpr int kUntimedSteps = 1;

/// On rank 0: for each bucket, and last for the updates, the time that the slowest worker takes. The workers
/// step together, so those that share a host compete as they will in training.
std::vector<double> time_steps(const Group& group, Probe* probe, double round_trip, double seconds_wanted) {
  std::vector<double> total;
  Stopwatch watch;
  int steps = -kUntimedSteps;
  const auto goes_on = [&] {
    return steps < 1 || (steps + kUntimedSteps < kMostProbeSteps && watch.seconds() < seconds_wanted);
  };
  for (Stopwatch whole; load<bool>(group.broadcast(packed(goes_on()))); ++steps, whole.restart()) {
    const Stopwatch own;
    std::vector<double> mine = probe != nullptr ? probe->time_step() : std::vector<double>{};
    mine.push_back(own.seconds());
    std::vector<double> slowest;
    double longest = 0;
    for (const Bytes& theirs : group.gather(copy_of(bytes_of(mine)))) {
      std::vector<double> seconds = values_of<double>(theirs);
      longest = std::max(longest, seconds.back());
      seconds.pop_back();
      if (std::reduce(seconds.begin(), seconds.end()) > std::reduce(slowest.begin(), slowest.end()))
        slowest = seconds;
    }
    // A worker that has to wait for a core starts its own clock late.
    if (!slowest.empty()) slowest.front() += std::max(0.0, whole.seconds() - round_trip - longest);
    total.resize(slowest.size());
    if (steps < 0) watch.restart();
    for (size_t i = 0; steps >= 0 && i < total.size(); ++i) total[i] += slowest[i];
  }
  for (double& seconds : total) seconds /= steps;
  return total;
}

/// With an assumed step time, the worker's other work is taken to speed up as much as its step does.
void add_compute(StepCost& cost, const std::vector<double>& seconds, double scale) {
  for (size_t i = 0; i < cost.buckets.size(); ++i) {
    BucketCost& bucket = cost.buckets[i];
    bucket.compute_seconds = scale * seconds[i];
    bucket.update_seconds = scale * seconds.back() / static_cast<double>(cost.buckets.size());
    bucket.encode_seconds *= scale;
    for (RoundCost& round : bucket.rounds) round.accept_seconds *= scale;
  }
}

}  // namespace

StepCosts measure_step_costs(const JobSite& site, const CostRequest& request) {
  const Group& group = site.group;
  StepCosts costs;
  std::optional<Probe> probe;
  if (group.is_worker()) {
    auto device = make_worker_device(site.config, 0, site.roster.place_on_host, site.hardware);
    const DeviceInfo info = device->info();
    costs.device =
        info.asynchronous ? info.name : fmt::format("{}, {}", info.name, counted(info.threads, "thread"));
    probe.emplace(std::move(device), site.graph, site.config, *site.data.train, site.roster,
                  request.step_seconds.has_value());
    costs.timed_batch = probe->batch();
  }
  const std::vector<double> seconds =
      time_steps(group, probe ? &*probe : nullptr, 2 * request.latency, request.seconds_of_steps);
  for (const CompressionConfig& candidate : request.candidates) {
    if (group.worker_index() != 0) break;
    costs.of_candidates.push_back(time_codec(candidate.codec, site.config.layout.servers,
                                             probe->replica().memory(), probe->replica().buckets()));
  }
  const Json ranks = gather_json(group, Json(nlohmann::json(costs)));
  if (!group.is_root()) return {};

  costs = nlohmann::json(ranks.at(group.servers())).get<StepCosts>();
  const double measured = std::reduce(seconds.begin(), seconds.end());
  costs.step_seconds = request.step_seconds.value_or(measured);
  for (StepCost& cost : costs.of_candidates) add_compute(cost, seconds, costs.step_seconds / measured);
  return costs;
}

}  // namespace trainctl
