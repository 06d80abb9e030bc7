#include "lib/train/worker.h"

#include <future>

#include "data/sharding.h"
#include "lib/core/stopwatch.h"
#include "lib/kvstore/async.h"
#include "lib/kvstore/peer_store.h"
#include "lib/runtime/footprint.h"
#include "lib/runtime/replica.h"

namespace trainctl {
namespace {

/// Each check sees the step of the one before, so divergence on a GPU stops a run within twice this.
constexpr int kGpuStepsACheck = 8;

/// How many images a GPU keeps: all, if they are small, in memory, and take little of its own.
int resident_images(const Data& data, const Graph& graph, const Device& device, size_t available) {
  const int64_t images = data.train->size() + data.val->size();
  const bool fits = static_cast<size_t>(images * graph.input_shape().elements()) <= available / 16;
  return device.info().asynchronous && !data.streams && is_small_image(graph.input_shape()) && fits
             ? static_cast<int>(images)
             : 0;
}

std::vector<std::unique_ptr<Replica>> make_replicas(const TrainOptions& o, const Graph& graph,
                                                    const Data& data, const Group& group,
                                                    const Roster& roster, const Hardware& hardware) {
  const int count = devices_per_worker(o);
  std::vector<std::unique_ptr<Device>> devices;
  std::vector<PlanOptions> plans;
  for (int i = 0; i < count; ++i) {
    const Device& device = *devices.emplace_back(make_worker_device(o, i, roster.place_on_host, hardware));
    const int64_t sharers =
        o.num_gpus > 0 ? 1
                       : roster.neighbours *
                             (uses_gpus(o) ? std::count(o.gpus.begin(), o.gpus.end(), o.gpus[i]) : count);
    const size_t available = device.free_bytes() / sharers;
    PlanOptions& plan = plans.emplace_back(plan_options(o, device.info().target));
    plan.resident_images = resident_images(data, graph, device, available);
    check_fits(graph, plan, available, count);
    spend_spare_memory(graph, plan, available);
  }
  group.barrier();  // No worker takes memory until all have seen how much is free.
  std::vector<std::unique_ptr<Replica>> replicas;
  for (int i = 0; i < count; ++i) {
    Replica& replica =
        *replicas.emplace_back(std::make_unique<Replica>(std::move(devices[i]), graph, plans[i]));
    if (!replica.keeps_images()) continue;
    replica.keep_images(*data.train, 0);
    replica.keep_images(*data.val, data.train->size());
  }
  return replicas;
}

Stores make_stores(const TrainOptions& o, const std::vector<StoreSite>& sites, const Group& group,
                   const Links& links, const Hardware& hardware) {
  const CodecConfig codec = codec_config(o);
  const auto exchanging = [&](const StoreSite& site, const Group& among) {
    return make_exchange_store(site, codec, make_exchange(among, codec, site.buckets));
  };
  if (o.is_asynchronous())
    return make_stores_behind(make_async_store(sites.front(), codec, group), sites, links);
  if (o.is_distributed()) return make_stores_behind(exchanging(sites.front(), group), sites, links);
  if (o.kv_store == "nccl") {
    std::vector<Device*> devices(sites.size());
    for (size_t i = 0; i < sites.size(); ++i) devices[i] = &sites[i].memory.device();
    return make_peer_stores(sites, links, codec, hardware.nccl(devices));
  }
  if (sites.size() == 1) return make_stores_behind(make_solo_store(sites.front()), sites, links);
  // The CPU's devices are the host, where codes have a faster way to be added.
  if (o.kv_store == "device" && (uses_gpus(o) || codec.kind == CodecKind::none))
    return make_peer_stores(sites, links, codec);
  Stores stores(sites.size());
  for (size_t i = 0; i < sites.size(); ++i) stores[i] = exchanging(sites[i], Group(*links[i], 0));
  return stores;
}

class Worker final : public Role {
 public:
  Worker(const TrainOptions& options, const Graph& graph, const Data& data, const Group& group,
         const Roster& roster, const Hardware& hardware)
      : options_(options),
        data_(data),
        group_(group),
        pass_shape_{pass_size(options), graph.input_shape().h, graph.input_shape().w, kImageChannels},
        replicas_(make_replicas(options, graph, data, group, roster, hardware)),
        links_(make_local_transports(replica_count())) {
    std::vector<StoreSite> sites;
    for (const auto& replica : replicas_)
      sites.push_back({replica->memory(), replica->buckets(), update_rule(options), &tracks.emplace_back()});
    stores_ = make_stores(options, sites, group, links_, hardware);
    for (int i = 0; i < replica_count(); ++i) replicas_[i]->prepare_training(stores_[i]->closing_ops());
  }

  std::vector<DeviceInfo> devices() const override {
    std::vector<DeviceInfo> infos;
    for (const auto& replica : replicas_) infos.push_back(replica->info());
    return infos;
  }

  void restore(const Snapshot& state) override {
    const auto or_empty = [](const Snapshot::Buffers& buffers, size_t i) {
      return buffers.empty() ? std::vector<float>{} : buffers.at(i);
    };
    for (int i = 0; i < replica_count(); ++i) {
      replicas_[i]->load({state.weights.front(), or_empty(state.statistics, i)});
      restore_optimizer(replicas_[i]->memory(), state.optimizer);
      if (Codec* codec = stores_[i]->codec())
        codec->restore({or_empty(state.residuals, i), or_empty(state.velocity, i), or_empty(state.levels, 0),
                        or_empty(state.factors, 0), or_empty(state.pull_residuals, 0)});
      restore_summation(stores_[i]->summation(), state);
    }
    has_levels_ = !state.levels.empty();
  }

  Snapshot snapshot(bool whole) const override {
    Snapshot state;
    for (const auto& replica : replicas_) state.statistics.push_back(replica->statistics());
    if (!whole) return state;
    if (group_.worker_index() == 0) {
      state.weights = {replicas_.front()->weights()};
      state.optimizer = save_optimizer(replicas_.front()->memory());
    }
    for (const auto& store : stores_) {
      CodecState codec = store->codec() != nullptr ? store->codec()->state() : CodecState{};
      if (!codec.residuals.empty()) state.residuals.push_back(std::move(codec.residuals));
      if (!codec.velocity.empty()) state.velocity.push_back(std::move(codec.velocity));
      if (!codec.levels.empty() && has_levels_) state.levels = {std::move(codec.levels)};
      if (!codec.factors.empty() && group_.worker_index() == 0) state.factors = {std::move(codec.factors)};
      if (!codec.pull_residuals.empty()) state.merge({.pull_residuals = {std::move(codec.pull_residuals)}});
      state.merge(save_summation(store->summation()));
    }
    return state;
  }

  EpochReport train_epoch(int epoch, int64_t first_step, const StepHooks& hooks) override {
    const auto order = epoch_order(data_.train->size(), !options_.no_shuffle, options_.seed, epoch);
    step_waits_.clear();
    const StepHooks quiet{[] { return false; }, [](int) {}};
    const EpochReport report = on_each_replica(
        [&](int i) { return train_replica(i, order, epoch, first_step, i == 0 ? hooks : quiet); });
    has_levels_ = has_levels_ || report.steps > 0;
    return report;
  }

  std::vector<float> step_waits() const override { return step_waits_; }

  EpochReport validate(const std::vector<float>& statistics) override {
    return on_each_replica([&](int i) {
      const Stopwatch watch;
      Replica& replica = *replicas_[i];
      replica.load_statistics(statistics);
      Loader loader(*data_.val, validation_shard(data_.val->size(), shard(i)), pass_shape_, {},
                    loader_threads(),
                    replica.keeps_images() ? std::optional(data_.train->size()) : std::nullopt);
      for (int64_t batch = 0; batch < loader.batches(); ++batch) replica.infer(loader.next());
      return EpochReport{.val = replica.take_metrics(), .val_seconds = watch.seconds()};
    });
  }

 private:
  int replica_count() const { return static_cast<int>(replicas_.size()); }
  Shard shard(int i) const {
    return {group_.worker_index() * replica_count() + i, group_.workers() * replica_count()};
  }
  int loader_threads() const { return ceil_div(*options_.data_nthreads, replica_count()); }

  /// The first replica works on the calling thread. A failure on one wakes the others from their waits.
  EpochReport on_each_replica(const std::function<EpochReport(int)>& work) {
    const auto guarded = [&](int i) {
      try {
        return work(i);
      } catch (const std::exception& error) {
        links_[i]->announce_failure(error);
        stores_[i]->abandon(error);
        throw;
      }
    };
    std::vector<std::future<EpochReport>> threads(replica_count());
    try {
      for (int i = 1; i < replica_count(); ++i) threads[i] = std::async(std::launch::async, guarded, i);
    } catch (const std::system_error& no_thread) {
      links_[0]->announce_failure(no_thread);
      throw;
    }
    std::vector<EpochReport> reports(replica_count());
    for (int i = 0; i < replica_count(); ++i) reports[i] = i == 0 ? guarded(0) : threads[i].get();
    return combine(reports);
  }

  EpochReport train_replica(int i, const std::vector<int64_t>& order, int epoch, int64_t first_step,
                            const StepHooks& hooks) {
    const Stopwatch watch;
    const TrainOptions& o = options_;
    Replica& replica = *replicas_[i];
    Store& store = *stores_[i];
    Track& track = tracks[i];
    Loader loader(*data_.train, training_shard(order, global_batch(o), shard(i), first_step), pass_shape_,
                  {o.random_crop, o.random_mirror, o.pad_size, static_cast<uint64_t>(o.seed), epoch},
                  loader_threads(), replica.keeps_images() ? std::optional<int64_t>(0) : std::nullopt);
    const Schedule rates = schedule(o);
    const int steps_a_check = replica.info().asynchronous ? kGpuStepsACheck : 1;
    const auto check_gradients = [&](Reading reading) {
      if (const int bad = store.first_bad_step(reading)) fail_diverged(bad, rates.steps_per_epoch);
    };

    EpochReport report{.data_seconds = watch.seconds()};
    const auto next_batch = [&]() -> const Batch& {
      const ScopedTimer timer(report.data_seconds);
      const Span span(&track, Activity::data);
      return loader.next();
    };
    for (bool stop = false; !stop && first_step + report.steps < rates.steps_per_epoch; ++report.steps) {
      const auto step = static_cast<int>((epoch - 1) * rates.steps_per_epoch + first_step + report.steps + 1);
      track.enter_step(step);
      const Span span(&track, Activity::step);
      const double waited_before = store.seconds_waited();
      for (int pass = 0; pass + 1 < o.accumulate; ++pass) {
        replica.feed(next_batch());
        replica.train_early_pass(pass, &track);
      }
      replica.feed(next_batch());
      store.begin_step({step, rates.rate(step), hooks.should_stop(), report.steps == 0 && !has_levels_});
      replica.train_last_pass(store, &track);
      stop = store.finish_step();
      if (i == 0) step_waits_.push_back(static_cast<float>(store.seconds_waited() - waited_before));

      if (step % steps_a_check == 0) check_gradients(Reading::lagging);
      hooks.on_step(step);
    }
    check_gradients(Reading::exact);
    report.store = store.end_epoch();
    report.train = replica.take_metrics();
    report.seconds = watch.seconds();
    return report;
  }

  const TrainOptions& options_;
  const Data& data_;
  Group group_;
  Shape pass_shape_;
  std::vector<std::unique_ptr<Replica>> replicas_;
  Links links_;
  Stores stores_;
  std::vector<float> step_waits_;
  bool has_levels_ = false;  // Whether a step has been taken on this layout.
};

}  // namespace

std::unique_ptr<Device> make_worker_device(const TrainOptions& o, int replica, int place_on_host,
                                           const Hardware& hardware) {
  const int count = devices_per_worker(o);
  if (!uses_gpus(o)) return hardware.cpu(std::max(1, *o.threads / count));
  if (!o.gpus.empty()) return hardware.gpu({o.gpus[replica], o.deterministic, o.tf32});
  try {
    return hardware.gpu({place_on_host * count + replica, o.deterministic, o.tf32});
  } catch (const Error& error) {
    if (error.status() != kExitUsage) throw;
    refuse("--num-gpus {} is for each worker on a host, so this one needs {}", count, error.what());
  }
}

std::unique_ptr<Role> make_worker(const TrainOptions& options, const Graph& graph, const Data& data,
                                  const Group& group, const Roster& roster, const Hardware& hardware) {
  return std::make_unique<Worker>(options, graph, data, group, roster, hardware);
}

}  // namespace trainctl
