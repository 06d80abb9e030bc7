#include "lib/train/worker.h"

#include "data/sharding.h"
#include "lib/core/stopwatch.h"
#include "lib/train/resolve.h"

namespace trainctl {
namespace {

/// Reading back stalls a GPU, so there divergence is looked for only this often.
constexpr int kStepsBetweenGpuChecks = 64;

std::unique_ptr<Store> make_store(const TrainOptions& options, const Group& group, Replica& replica) {
  const StoreSite site{replica.memory(), replica.buckets(), update_rule(options)};
  if (!options.is_distributed()) return make_solo_store(site);
  const CodecConfig codec = codec_config(options);
  return make_exchange_store(site, codec, make_server_exchange(group, codec.format()));
}

}  // namespace

Worker::Worker(const TrainOptions& options, const Graph& graph, const Data& data, const Group& group,
               std::unique_ptr<Device> device, const PlanOptions& plan)
    : options_(options),
      graph_(graph),
      data_(data),
      group_(group),
      replica_(std::move(device), graph, plan),
      store_(make_store(options, group, replica_)) {}

Shape Worker::batch_shape() const {
  Shape shape = graph_.input_shape();
  shape.n = *options_.batch_size;
  return shape;
}

void Worker::check_gradients() const {
  const int64_t bad = store_->first_bad_step();
  if (bad == 0) return;
  const int64_t steps = steps_per_epoch(options_);
  fail("training diverged: non-finite gradient in step {} of epoch {}. Lower --lr", (bad - 1) % steps + 1,
       (bad - 1) / steps + 1);
}

EpochReport Worker::train_epoch(int epoch, const StepHooks& hooks) {
  const Stopwatch watch;
  const auto seed = static_cast<uint64_t>(options_.seed);
  const auto order = epoch_order(data_.train->size(), !options_.no_shuffle, seed, epoch);
  Loader loader(*data_.train,
                training_shard(order, global_batch(options_), {group_.worker_index(), group_.workers()}),
                batch_shape(), {options_.random_crop, options_.random_mirror, options_.pad_size, seed, epoch},
                *options_.data_nthreads);
  const Schedule rates = schedule(options_);
  const int check_period = replica_.info().asynchronous ? kStepsBetweenGpuChecks : 1;

  EpochReport report{.data_seconds = watch.seconds()};
  for (bool stop = false; !stop && report.steps < loader.batches();) {
    const auto step = static_cast<int>((epoch - 1) * loader.batches() + ++report.steps);
    const Stopwatch data_watch;
    const Batch& batch = loader.next();
    report.data_seconds += data_watch.seconds();

    store_->begin_step({step, rates.rate(step), hooks.should_stop()});
    replica_.train(batch, *store_);
    stop = store_->finish_step();

    if (step % check_period == 0) check_gradients();
    hooks.on_step(step);
  }
  check_gradients();
  report.train = replica_.take_metrics();
  report.store = store_->end_epoch();
  report.seconds = watch.seconds();
  return report;
}

void Worker::validate(EpochReport& report) {
  const ScopedTimer timer(report.val_seconds);
  Loader loader(*data_.val, validation_shard(data_.val->size(), {group_.worker_index(), group_.workers()}),
                batch_shape(), {}, *options_.data_nthreads);
  for (int64_t batch = 0; batch < loader.batches(); ++batch) replica_.infer(loader.next());
  report.val = replica_.take_metrics();
}

}  // namespace trainctl
