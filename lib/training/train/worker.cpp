#include "lib/training/train/worker.h"

#include <future>

#include "data/sharding.h"
#include "lib/base/core/stopwatch.h"
#include "lib/engine/optim/optimizer.h"
#include "lib/training/config/run_update.h"
#include "lib/training/replica/model_average.h"
#include "lib/training/replica/views.h"
#include "lib/training/train/stores.h"

namespace trainctl {
namespace {

/// Each check sees the step of the one before, so divergence on a GPU stops a run within twice this.
constexpr int kGpuStepsACheck = 8;

/// Running statistics are measured anew on about this many examples, over all workers.
constexpr int kMeasuredExamples = 4096;

std::vector<int> owners_of(const RunConfig& config, const Dataset& data) {
  if (!config.data.skew) return {};
  std::vector<int> labels(data.size());
  for (int64_t i = 0; i < data.size(); ++i) labels[i] = data.label(i);
  return skewed_owners(labels, config.layout.codec_workers(), *config.data.skew, config.seed);
}

class Worker final : public Role {
 public:
  Worker(const RunConfig& config, const Graph& graph, const Data& data, const Group& group,
         std::vector<PlannedDevice> devices, const Hardware& hardware)
      : config_(config),
        data_(data),
        group_(group),
        image_(graph.input_shape()),
        owners_(owners_of(config, *data.train)),
        links_(make_local_transports(config.layout.devices_per_worker())) {
    std::vector<StoreSite> sites;
    for (auto& [device, plan, bytes] : devices) {
      Replica& replica = *replicas_.emplace_back(std::make_unique<Replica>(std::move(device), graph, plan));
      sites.push_back({replica.memory(), replica.buckets(), &tracks.emplace_back()});
      if (!replica.keeps_images()) continue;
      replica.keep_images(*data.train, 0);
      replica.keep_images(*data.val, data.train->size());
    }
    stores_ = make_stores(config, sites, group, links_, hardware);
    const std::vector<ParameterGroup> groups = parameter_groups(config, graph);
    for (int i = 0; i < replica_count(); ++i) {
      const Store::Sums sums = stores_[i]->sums();
      const bool at_once = sums == Store::Sums::at_once;
      std::optional<Optimizer>& optimizer = optimizers_.emplace_back();
      if (sums != Store::Sums::elsewhere)
        optimizer.emplace(sites[i].memory, at_once ? std::vector{joined(sites[i].buckets)} : sites[i].buckets,
                          update_rule(config, device_of(i)), groups, config.optimizer.tables);
      if (config.optimizer.average_decay > 0)
        averages_.emplace_back(sites[i].memory, config.optimizer.average_decay);
      replicas_[i]->prepare_training(at_once ? optimizer->ops() : std::vector<Op>{});
      measures_statistics_ = config.compression.local.are_taken() &&
                             replicas_[i]->prepare_measuring(measured_steps() * config.layout.passes);
    }
  }

  std::vector<DeviceInfo> devices() const override {
    std::vector<DeviceInfo> infos;
    for (const auto& replica : replicas_) infos.push_back(replica->info());
    return infos;
  }

  State state() override {
    State state;
    using enum StateKey::Sharing;
    const auto moments = config_.compression.local.are_taken() ? averaged : replicated;
    // Asynchronous workers each average the weights that they pulled.
    const auto average_weights = config_.layout.is_asynchronous() ? averaged : replicated;
    for (int i = 0; i < replica_count(); ++i) {
      replicas_[i]->declare(state);
      stores_[i]->declare(state);
      if (optimizers_[i]) optimizers_[i]->declare(state, moments);
      if (!averages_.empty()) averages_[i].declare(state, average_weights);
    }
    return state;
  }

  EpochReport train_epoch(int epoch, int64_t first_step, const StepHooks& hooks) override {
    auto order = epoch_order(data_.train->size(), !config_.data.keeps_order, config_.seed, epoch);
    if (!owners_.empty())
      order = dealt_to_owners(order, owners_, config_.layout.codec_workers(), config_.layout.global_batch);
    step_waits_.clear();
    skipped_.assign(replica_count(), {});
    const StepHooks quiet{hooks.should_stop, [](int) {}};
    EpochReport report = on_each_replica(
        [&](int i) { return train_replica(i, order, epoch, first_step, i == 0 ? hooks : quiet); });
    if (measures_statistics_ && ends_epoch(first_step, report))
      report.add(on_each_replica([&](int i) { return measure_statistics(i, order, epoch); }));
    return report;
  }

  std::vector<float> step_waits() const override { return step_waits_; }

  std::vector<int64_t> skipped() const override {
    std::vector<int64_t> all;
    for (const auto& some : skipped_) all.insert(all.end(), some.begin(), some.end());
    return all;
  }

  EpochReport validate(int tta) override {
    std::vector<Tallies> by_replica(replica_count());
    const EpochReport report = on_each_replica([&](int i) {
      const Stopwatch watch;
      Replica& replica = *replicas_[i];
      Loader loader(*data_.val, validation_shard(data_.val->size(), shard(i)), pass_shape(i),
                    {.resizing = config_.data.augmentation.resizing}, loader_threads(),
                    replica.keeps_images() ? std::optional(data_.train->size()) : std::nullopt);
      Metrics totals;
      const auto score_all = [&] {
        totals = validate_views(replica, loader, tta, config_.output.top_k.value_or(1), by_replica[i]);
      };
      if (averages_.empty()) {
        score_all();
      } else {
        averages_[i].as_model(score_all);
      }
      return EpochReport{.val = totals, .val_seconds = watch.seconds()};
    });
    tallies_.clear();
    for (const Tallies& some : by_replica) add_tallies(tallies_, some);
    return report;
  }

  Tallies tallies() const override { return tallies_; }

 private:
  int replica_count() const { return static_cast<int>(replicas_.size()); }
  int device_of(int i) const { return group_.worker_index() * replica_count() + i; }
  Shard shard(int i) const {
    const Layout& l = config_.layout;
    return {l.start_of(device_of(i)), l.global_batch, l.share(device_of(i))};
  }
  Shape pass_shape(int i) const {
    return {shard(i).parts / config_.layout.passes, image_.h, image_.w, image_.c};
  }
  int loader_threads() const { return ceil_div(config_.devices.data_threads, replica_count()); }

  bool ends_epoch(int64_t first_step, const EpochReport& report) const {
    return report.steps > 0 && first_step + report.steps == config_.optimizer.schedule.steps_per_epoch;
  }

  int measured_steps() const {
    return static_cast<int>(std::min<int64_t>(ceil_div(kMeasuredExamples, config_.layout.global_batch),
                                              config_.optimizer.schedule.steps_per_epoch));
  }

  Partners partners_of(int i, const std::vector<int64_t>& order, int epoch, int64_t first_step) const {
    if (!config_.data.mixing.is_on()) return {};
    return [this, &order, epoch, first_step, own = shard(i)](int64_t position) {
      const int batch = config_.layout.global_batch;
      const int64_t step = first_step + position / own.parts;
      return Partner{partner_in(order, batch, step * batch + own.index + position % own.parts),
                     draw_mix(config_.data.mixing, image_, config_.seed, epoch, step)};
    };
  }

  Loader training_loader(int i, const std::vector<int64_t>& order, int epoch, int64_t first_step) const {
    Augmentation augmentation = config_.data.augmentation;
    augmentation.epoch = epoch;
    augmentation.replaces_skipped = true;
    return {*data_.train,
            training_shard(order, config_.layout.global_batch, shard(i), first_step),
            pass_shape(i),
            augmentation,
            loader_threads(),
            replicas_[i]->keeps_images() ? std::optional<int64_t>(0) : std::nullopt,
            partners_of(i, order, epoch, first_step)};
  }

  /// After local steps the running statistics are those of a worker's own weights, so they are measured again
  /// on the epoch's last batches, for the shared weights and for their moving average.
  EpochReport measure_statistics(int i, const std::vector<int64_t>& order, int epoch) {
    const Stopwatch watch;
    Replica& replica = *replicas_[i];
    const auto measure = [&] {
      Loader loader =
          training_loader(i, order, epoch, config_.optimizer.schedule.steps_per_epoch - measured_steps());
      for (int pass = 0; pass < loader.batches(); ++pass) {
        replica.feed(loader.next());
        replica.measure_statistics(pass);
      }
    };
    measure();
    if (!averages_.empty()) averages_[i].as_model(measure);
    replica.memory().device().drain();  // The time is to include a GPU's work.
    return {.seconds = watch.seconds()};
  }

  /// Every rank knows those of a whole step, so neither a sample of classes nor a weighted mean needs a
  /// message.
  std::vector<int> labels_of(const std::vector<int64_t>& order, int64_t step_of_epoch) const {
    const int batch = config_.layout.global_batch;
    std::vector<int> labels(batch);
    for (int i = 0; i < batch; ++i) labels[i] = data_.train->label(order[step_of_epoch * batch + i]);
    return labels;
  }

  float loss_scale(const std::vector<int64_t>& order, int64_t step_of_epoch) const {
    const std::vector<float>& weights = config_.optimizer.class_weights;
    if (weights.empty()) return 1;
    const int batch = config_.layout.global_batch;
    double sum = 0;
    for (const int label : labels_of(order, step_of_epoch)) sum += weights[label];
    return sum > 0 ? static_cast<float>(batch / sum) : 0;
  }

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
    Replica& replica = *replicas_[i];
    Store& store = *stores_[i];
    std::optional<Optimizer>& optimizer = optimizers_[i];
    Track& track = tracks[i];
    Loader loader = training_loader(i, order, epoch, first_step);
    const Schedule& rates = config_.optimizer.schedule;
    const LocalSteps& rounds = config_.compression.local;
    const int steps_a_check = replica.info().asynchronous ? kGpuStepsACheck : 1;
    const auto check_gradients = [&](Reading reading) {
      const int bad = optimizer ? optimizer->first_bad_step(reading) : 0;
      store.check();
      if (bad != 0) fail_diverged(bad, rates.steps_per_epoch);
    };
    const auto update_summed = [&](bool wait) {
      while (const std::optional<int> bucket = store.pull(wait)) {
        const Span span(&track, Activity::update, *bucket);
        optimizer->update(*bucket);
      }
    };

    EpochReport report{.data_seconds = watch.seconds()};
    const auto next_batch = [&]() -> const Batch& {
      const ScopedTimer timer(report.data_seconds);
      const Span span(&track, Activity::data);
      Batch& batch = loader.next();
      const float scale = loss_scale(order, first_step + report.steps);
      for (ExampleInfo& example : batch.examples) example.loss_scale = scale;
      return batch;
    };
    const auto step_before = static_cast<int>((epoch - 1) * rates.steps_per_epoch);
    const auto draw_rows = [&](int step) -> const std::vector<int32_t>& {
      return replica.sample().draw(labels_of(order, step - step_before - 1), config_.seed, step);
    };
    IdleRows* idle_rows = optimizer ? optimizer->idle_rows() : nullptr;
    if (idle_rows != nullptr) {
      // No save says when each row was last drawn, since the epoch's draws can be made again.
      idle_rows->start_at(step_before + 1);
      for (int step = step_before + 1; step <= step_before + first_step; ++step)
        idle_rows->note_step(draw_rows(step), rates.rate(step));
    }
    replica.set_late(epoch > rates.early_epochs);
    store.begin_epoch();
    if (!averages_.empty()) averages_[i].begin();
    for (bool stop = false; !stop && first_step + report.steps < rates.steps_per_epoch; ++report.steps) {
      const auto step = static_cast<int>(step_before + first_step + report.steps + 1);
      track.enter_step(step);
      const Span span(&track, Activity::step);
      const double waited_before = store.seconds_waited();
      if (replica.sample()) {
        const std::vector<int32_t>& rows = draw_rows(step);
        if (idle_rows != nullptr) {
          idle_rows->catch_up(rows);
          idle_rows->note_step(rows, rates.rate(step));
        }
        replica.sample().gather();
        store.share_sampled_rows();
      }
      for (int pass = 0; pass + 1 < config_.layout.passes; ++pass) {
        replica.feed(next_batch());
        replica.train_early_pass(pass, &track);
      }
      replica.feed(next_batch());
      store.begin_step({step, hooks.should_stop()});
      if (optimizer) optimizer->begin_step(step, rates.rate(step), rates.early_rate(step));
      for (int bucket = 0; bucket < replica.segments(); ++bucket) {
        replica.finish_bucket(bucket, &track);
        store.push(bucket);
        update_summed(false);
      }
      update_summed(true);
      stop = store.finish_step();
      // Under local steps the average follows the shared weights, which move only at the end of a round.
      if (!averages_.empty() && rounds.ends_round(step)) averages_[i].take_in(rounds.round_at(step).length());
      if (i == 0) step_waits_.push_back(static_cast<float>(store.seconds_waited() - waited_before));

      if (step % steps_a_check == 0) check_gradients(Reading::lagging);
      hooks.on_step(step);
    }
    check_gradients(Reading::exact);
    skipped_[i] = loader.skipped();
    if (idle_rows != nullptr && ends_epoch(first_step, report)) idle_rows->catch_up_all();
    report.store = store.end_epoch();
    report.train = replica.take_metrics();
    report.seconds = watch.seconds();
    return report;
  }

  const RunConfig& config_;
  const Data& data_;
  Group group_;
  Shape image_;
  std::vector<int> owners_;  // Of the examples, under --shard-skew.
  bool measures_statistics_ = false;
  std::vector<std::unique_ptr<Replica>> replicas_;
  Links links_;
  Stores stores_;
  std::deque<std::optional<Optimizer>> optimizers_;  // None where the store brings weights.
  std::deque<ModelAverage> averages_;                // One for each replica, or none.
  Tallies tallies_;
  std::vector<float> step_waits_;
  std::vector<std::vector<int64_t>> skipped_;  // By replica.
};

}  // namespace

std::unique_ptr<Role> make_worker(const RunConfig& config, const Graph& graph, const Data& data,
                                  const Group& group, std::vector<PlannedDevice> devices,
                                  const Hardware& hardware) {
  return std::make_unique<Worker>(config, graph, data, group, std::move(devices), hardware);
}

}  // namespace trainctl
