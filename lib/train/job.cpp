#include "lib/train/job.h"

#include <numeric>

#include "lib/run/recorder.h"
#include "lib/train/init_weights.h"
#include "lib/train/server_role.h"
#include "lib/train/trace.h"
#include "lib/train/worker.h"

namespace trainctl {
namespace {

/// Every rank runs the same sequence of phases, each in its role. Rank 0 also reads and writes the files.
class Job {
 public:
  Job(TrainOptions options, Transport& transport, const Hardware& hardware, std::function<int()> stop_signal)
      : options_(std::move(options)),
        group_(transport, 0),
        hardware_(hardware),
        stop_signal_(std::move(stop_signal)) {}

  int run() {
    settle_options();
    set_up();
    try {
      return train();
    } catch (const std::exception& error) {
      if (recorder_) recorder_->failed(error);
      throw;
    }
  }

 private:
  void note(const std::vector<std::string>& notices) {
    notices_.insert(notices_.end(), notices.begin(), notices.end());
  }

  void settle_options() {
    check_agreement(group_, options_);
    Json saved_config;
    if (options_.resume) {
      if (group_.is_root()) {
        folder_ = RunFolder::reopen(options_.output_dir);
        saved_ = read_saved_run(options_.output_dir);
      }
      saved_config = broadcast_json(group_, saved_ ? saved_->record.at("config") : Json());
      adopt_saved_options(options_, saved_config);
      group_.transport().set_timeout(options_.timeout);
    } else if (group_.is_root()) {
      RunFolder::check_unused(options_.output_dir);
    }
    resolve_flags(options_);
    if (!options_.resume) init_weights_ = read_init_weights(group_, options_);
    const std::vector<std::string> layout_notices = resolve_layout(options_, group_.transport().size());
    if (options_.resume) {
      keep_saved_bn_group(options_, saved_config);
    } else {
      note(layout_notices);
    }
    group_ = Group(group_.transport(), *options_.num_servers);
  }

  void set_up() {
    if (group_.is_worker()) data_ = open_data(data_spec(options_));
    const Roster roster = exchange_roster(group_, group_.is_worker() ? &data_ : nullptr);
    note(roster.data.notices);
    resolve_for_data(options_, roster.data);
    resolve_threads(options_, roster.data, roster.core_share);
    if (saved_) note(check_resumable(options_, roster.data.fingerprint, saved_->record));
    graph_ = build_model(model_spec(options_));

    role_ = group_.is_worker() ? make_worker(options_, graph_, data_, group_, roster, hardware_)
                               : make_server_role(options_, graph_, group_, hardware_);
    const Json system = gather_system(group_, role_->devices());
    const Snapshot start = group_.is_root() ? starting_state() : Snapshot{};
    role_->restore(Snapshot::unpack(group_.scatter(
        [&](int rank) { return start.share_of(rank - group_.servers(), group_.workers()).pack(); })));
    if (group_.is_root() && !folder_) folder_ = RunFolder::create(options_);  // The trace may go into it.
    if (!options_.trace.empty()) trace_.emplace(options_.trace, group_, role_->tracks);
    if (!group_.is_root()) return;
    if (options_.dtype == "bfloat16" && system.at("bfloat16_instructions") == false)
      note(
          {"this processor has no bfloat16 instructions, so --dtype bfloat16 rounds as they would and is no "
           "faster"});
    if (system.contains("simulated")) note({"these GPUs are simulated, so no time of this run is a GPU's"});
    if (!uses_gpus(options_) && hardware_.count_gpus() > 0)
      note({"this host has a GPU: add --gpus 0 to use it"});
    recorder_.emplace(std::move(*folder_), options_, graph_, roster.data, system, saved_);
    recorder_->begin(start, notices_);
  }

  Snapshot starting_state() {
    Snapshot state;
    if (saved_) {
      state = read_saved_state(options_.output_dir, graph_);
    } else {
      const ModelState model =
          options_.init_weights.empty() ? ModelState::initial(graph_, options_.seed) : adapt_init_weights();
      state = {.weights = {model.weights}, .statistics = {model.statistics}};
    }
    state.reshape(group_.workers() * devices_per_worker(options_), codec_workers(options_));
    return state;
  }

  ModelState adapt_init_weights() {
    TensorFile file = std::move(init_weights_);
    if (const auto outputs = replace_classifier(graph_, file, options_.seed)) {
      note({fmt::format("the classifier of {} has {} outputs, so it is replaced by a new one with {}",
                        options_.init_weights, *outputs, graph_.classes())});
    }
    return from_tensors(graph_, file, init_weights_source(options_));
  }

  int train() {
    const StepHooks hooks{[&] { return stop_signal_() != 0; },
                          [&](int step) {
                            if (recorder_) recorder_->step(step);
                          }};
    while (true) {
      hooks.should_stop();  // Once asked for, a signal waits for a step boundary rather than ending the rank.
      // The workers' clocks start together: after each has received its state, and rank 0 has written its
      // files.
      group_.gather({});
      const auto next = load<Position>(group_.broadcast(packed(recorder_ ? recorder_->next() : Position{})));
      if (next.epoch == 0) break;
      EpochReport report = gather_reports(role_->train_epoch(next.epoch, next.steps_done, hooks));
      if (options_.is_distributed()) report.network_seconds = gather_least_waits();
      if (trace_) trace_->update();
      if (const int signal = agree_on_signal()) {
        const Snapshot state = gather_state(true);
        if (recorder_) recorder_->interrupted(report, state);
        return kExitSignalBase + signal;
      }
      const Bytes statistics = group_.broadcast(copy_of(bytes_of(gather_state(false).mean_statistics())));
      report.add(gather_reports(role_->validate(values_of<float>(statistics))));
      const Snapshot state = gather_state(true);
      if (recorder_) recorder_->epoch(report, state);
    }
    if (recorder_) recorder_->finished();
    return 0;
  }

  int agree_on_signal() const {
    int signal = 0;
    for (const Bytes& theirs : group_.gather(packed(stop_signal_())))
      signal = std::max(signal, load<int>(theirs));
    return load<int>(group_.broadcast(packed(signal)));
  }

  // These three give their result on rank 0 only.
  EpochReport gather_reports(const EpochReport& mine) const {
    const std::vector<Bytes> gathered = group_.gather(packed(mine));
    std::vector<EpochReport> reports;
    for (size_t rank = group_.servers(); rank < gathered.size(); ++rank)
      reports.push_back(load<EpochReport>(gathered[rank]));
    return reports.empty() ? EpochReport{} : combine(reports);
  }

  double gather_least_waits() const {
    std::vector<float> least;
    for (const Bytes& theirs : group_.gather(copy_of(bytes_of(role_->step_waits())))) {
      const std::vector<float> waits = values_of<float>(theirs);
      if (least.empty()) least = waits;
      for (size_t step = 0; step < std::min(least.size(), waits.size()); ++step)
        least[step] = std::min(least[step], waits[step]);
    }
    return std::accumulate(least.begin(), least.end(), 0.0);
  }

  Snapshot gather_state(bool whole) const {
    Snapshot state;
    for (Bytes& theirs : group_.gather(role_->snapshot(whole).pack()))
      state.merge(Snapshot::unpack(std::exchange(theirs, {})));
    return state;
  }

  TrainOptions options_;
  Group group_;
  const Hardware& hardware_;
  std::function<int()> stop_signal_;
  Data data_;
  Graph graph_;
  std::unique_ptr<Role> role_;
  std::optional<Trace> trace_;
  // Rank 0's.
  std::vector<std::string> notices_;
  TensorFile init_weights_;
  std::optional<RunFolder> folder_;
  std::optional<SavedRun> saved_;
  std::optional<Recorder> recorder_;
};

}  // namespace

int run_job(TrainOptions options, Transport& transport, const Hardware& hardware,
            const std::function<int()>& stop_signal) {
  try {
    return Job(std::move(options), transport, hardware, stop_signal).run();
  } catch (const std::exception& error) {
    transport.announce_failure(error);
    throw;
  }
}

}  // namespace trainctl
