#include "lib/train/job.h"

#include "lib/train/recorder.h"
#include "lib/train/roster.h"
#include "lib/train/worker.h"

namespace trainctl {
namespace {

/// Every rank runs the same sequence of phases. A worker computes, a server adds, and rank 0 also records.
class Job {
 public:
  Job(TrainOptions options, Transport& transport, const Hardware& hardware, std::function<int()> stop_signal)
      : options_(std::move(options)),
        group_(transport, *options_.num_servers),
        hardware_(hardware),
        stop_signal_(std::move(stop_signal)) {}

  int run() {
    set_up();
    try {
      return train();
    } catch (const std::exception& error) {
      if (recorder_) recorder_->failed(error);
      throw;
    }
  }

 private:
  void set_up() {
    if (group_.is_root()) RunFolder::check_unused(options_.output_dir);
    if (group_.is_worker()) data_ = open_data(data_spec(options_));
    const Roster roster = exchange_roster(group_, group_.is_worker() ? &data_ : nullptr);
    resolve_for_data(options_, roster.data);
    options_.threads = options_.threads.value_or(roster.core_share);
    options_.data_nthreads = options_.data_nthreads.value_or(1);
    graph_ = build_model(model_spec(options_));

    const Bytes start = group_.broadcast(group_.is_root() ? starting_state().pack() : Bytes{});
    std::vector<DeviceInfo> devices;
    if (group_.is_worker()) {
      worker_.emplace(
          options_, graph_, data_, group_,
          options_.gpus.empty() ? hardware_.cpu(*options_.threads) : hardware_.gpu(options_.gpus.front()));
      worker_->replica().load(ModelState::unpack(graph_, start));
      devices.push_back(worker_->replica().info());
    }
    const Json system = gather_system(group_, devices, options_.is_distributed());
    if (!group_.is_root()) return;
    options_.threads = system.at("threads").get<int>();
    std::vector<std::string> notices = roster.data.notices;
    if (options_.gpus.empty() && hardware_.count_gpus() > 0)
      notices.emplace_back("this host has a GPU: add --gpus 0 to use it");
    recorder_.emplace(options_, graph_, roster.data, system, notices);
  }

  ModelState starting_state() const {
    if (options_.init_weights.empty()) return ModelState::initial(graph_, options_.seed);
    return from_tensors(graph_, read_safetensors(options_.init_weights),
                        "--init-weights " + options_.init_weights);
  }

  int train() {
    const StepHooks hooks{[&] { return stop_signal_() != 0; },
                          [&](int step) {
                            if (recorder_) recorder_->step(step);
                          }};
    for (int epoch = 1; epoch <= options_.num_epochs; ++epoch) {
      group_.broadcast();  // The workers' clocks start together, after rank 0 has written its files.
      EpochReport report;
      if (worker_) {
        report = worker_->train_epoch(epoch, hooks);
      } else {
        serve_epoch(group_, codec_config(options_).format(), hooks);
      }
      const int signal = agree_on_signal();
      if (signal != 0) {
        if (recorder_) recorder_->interrupted();
        return kExitSignalBase + signal;
      }
      end_epoch(epoch, report);
    }
    if (recorder_) recorder_->finished();
    return 0;
  }

  int agree_on_signal() const {
    int signal = 0;
    for (const Bytes& theirs : group_.gather(copy_of(bytes_of_value(stop_signal_()))))
      signal = std::max(signal, load<int>(theirs));
    return load<int>(group_.broadcast(copy_of(bytes_of_value(signal))));
  }

  /// Workers agree on their weights already, but each has running statistics of its own.
  ModelState average_state() {
    ModelState state = worker_ ? worker_->replica().state() : ModelState{};
    const auto weights =
        group_.gather(group_.worker_index() == 0 ? copy_of(bytes_of(state.weights)) : Bytes{});
    const auto statistics = group_.gather(copy_of(bytes_of(state.statistics)));
    std::vector<float> mean;
    if (group_.is_root()) {
      state.weights = values_of<float>(weights[group_.servers()]);
      std::vector<double> sums(graph_.statistics.flat_size());
      for (const Bytes& theirs : statistics) {
        for (size_t i = 0; i < theirs.size() / sizeof(float); ++i)
          sums.at(i) += load<float>(theirs, i * sizeof(float));
      }
      for (const double sum : sums) mean.push_back(static_cast<float>(sum / group_.workers()));
    }
    state.statistics = values_of<float>(group_.broadcast(copy_of(bytes_of(mean))));
    return state;
  }

  void end_epoch(int epoch, EpochReport report) {
    const ModelState state = average_state();
    if (worker_) {
      worker_->replica().load(state);
      worker_->validate(report);
    }
    const auto gathered = group_.gather(copy_of(bytes_of_value(report)));
    if (!recorder_) return;
    std::vector<EpochReport> reports;
    for (size_t rank = group_.servers(); rank < gathered.size(); ++rank)
      reports.push_back(load<EpochReport>(gathered[rank]));
    recorder_->epoch(schedule(options_).rate(epoch), combine(reports), state);
  }

  TrainOptions options_;
  Group group_;
  const Hardware& hardware_;
  std::function<int()> stop_signal_;
  Data data_;
  Graph graph_;
  std::optional<Worker> worker_;
  std::optional<Recorder> recorder_;
};

}  // namespace

int run_job(TrainOptions options, Transport& transport, const Hardware& hardware,
            const std::function<int()>& stop_signal) {
  try {
    resolve_ranks(options, transport.size());
    return Job(std::move(options), transport, hardware, stop_signal).run();
  } catch (const std::exception& error) {
    transport.announce_failure(error);
    throw;
  }
}

}  // namespace trainctl
