#include "lib/train/job.h"

#include "lib/train/footprint.h"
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
    TensorFile weights = read_init_weights();
    if (group_.is_worker()) data_ = open_data(data_spec(options_));
    const Roster roster = exchange_roster(group_, group_.is_worker() ? &data_ : nullptr);
    notices_ = roster.data.notices;
    resolve_for_data(options_, roster.data);
    options_.threads = options_.threads.value_or(roster.core_share);
    options_.data_nthreads = options_.data_nthreads.value_or(default_data_threads(roster));
    graph_ = build_model(model_spec(options_));

    std::vector<DeviceInfo> devices;
    if (group_.is_worker()) {
      auto device =
          options_.gpus.empty() ? hardware_.cpu(*options_.threads) : hardware_.gpu(options_.gpus.front());
      const PlanOptions plan = plan_options(options_, device->info().target);
      check_fits(graph_, plan, device->free_bytes() / roster.neighbours);
      worker_.emplace(options_, graph_, data_, group_, std::move(device), plan);
      devices.push_back(worker_->replica().info());
    }
    const Json system = gather_system(group_, devices, options_.is_distributed());
    const Bytes start =
        group_.broadcast(group_.is_root() ? starting_state(std::move(weights)).pack() : Bytes{});
    if (worker_) worker_->replica().load(ModelState::unpack(graph_, start));
    if (!group_.is_root()) return;
    options_.threads = system.at("threads").get<int>();
    if (options_.gpus.empty() && hardware_.count_gpus() > 0)
      notices_.emplace_back("this host has a GPU: add --gpus 0 to use it");
    recorder_.emplace(options_, graph_, roster.data, system, notices_);
  }

  /// A GPU needs all the host's cores to decode for it; on the CPU, computing takes most of them.
  int default_data_threads(const Roster& roster) const {
    if (!roster.data.streams && model_spec(options_).image == kSmallImage) return 1;
    return options_.gpus.empty() ? ceil_div(roster.core_share, 2) : roster.core_share;
  }

  std::string weights_source() const { return "--init-weights " + options_.init_weights; }

  /// Rank 0 alone reads the file, and tells the others what model it holds.
  TensorFile read_init_weights() {
    if (options_.init_weights.empty()) return {};
    TensorFile file = group_.is_root() ? read_safetensors(options_.init_weights) : TensorFile{};
    const std::optional<ModelCard> card = card_of(file, weights_source());
    const Bytes shared = group_.broadcast(card ? copy_of(bytes_of(card->to_text())) : Bytes{});
    if (!shared.empty())
      resolve_from_weights(options_, ModelCard::from_text(text_of(shared), weights_source()));
    return file;
  }

  ModelState starting_state(TensorFile weights) {
    if (options_.init_weights.empty()) return ModelState::initial(graph_, options_.seed);
    if (const auto outputs = replace_classifier(graph_, weights, options_.seed)) {
      notices_.push_back(
          fmt::format("the classifier of {} has {} outputs, so it is replaced by a new one with {}",
                      options_.init_weights, *outputs, graph_.classes()));
    }
    return from_tensors(graph_, weights, weights_source());
  }

  int train() {
    const StepHooks hooks{[&] { return stop_signal_() != 0; },
                          [&](int step) {
                            if (recorder_) recorder_->step(step);
                          }};
    for (int epoch = 1; epoch <= options_.num_epochs; ++epoch) {
      // This also starts the workers' clocks together, after rank 0 has written its files.
      if (load<bool>(group_.broadcast(copy_of(bytes_of_value(recorder_ && recorder_->is_out_of_patience())))))
        break;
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
    recorder_->epoch(schedule(options_).epoch_rate(epoch), combine(reports), state);
  }

  TrainOptions options_;
  Group group_;
  const Hardware& hardware_;
  std::function<int()> stop_signal_;
  Data data_;
  Graph graph_;
  std::vector<std::string> notices_;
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
