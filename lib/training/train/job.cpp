#include "lib/training/train/job.h"

#include <iostream>
#include <numeric>

#include "data/skipped.h"
#include "lib/base/os/json_file.h"
#include "lib/base/os/machine.h"
#include "lib/base/os/outputs.h"
#include "lib/base/text/terminal.h"
#include "lib/base/text/units.h"
#include "lib/distributed/comm/host.h"
#include "lib/training/checkpoint/init_weights.h"
#include "lib/training/config/choice.h"
#include "lib/training/config/recorded.h"
#include "lib/training/record/recorder.h"
#include "lib/training/replica/views.h"
#include "lib/training/train/automatic_codec.h"
#include "lib/training/train/balance.h"
#include "lib/training/train/classifier_fit.h"
#include "lib/training/train/device_choice.h"
#include "lib/training/train/final_scores.h"
#include "lib/training/train/own_network.h"
#include "lib/training/train/saves.h"
#include "lib/training/train/server_role.h"
#include "lib/training/train/timed_steps.h"
#include "lib/training/train/trace.h"
#include "lib/training/train/whitening.h"
#include "lib/training/train/worker.h"
#include "models/imported_name.h"

namespace trainctl {
namespace {

/// A real link that is this many times as fast as the emulated one hardly shows.
constexpr double kRealLinkHeadroom = 2;

/// Every rank runs the same sequence of phases, each in its role. Rank 0 also reads and writes the files.
/// Outside a step, ranks meet only where a line here passes or calls the group.
class Job {
 public:
  Job(Settings typed, Transport& transport, const Hardware& hardware, const StopSignal& stop)
      : given_(std::move(typed)), group_(transport, 0), hardware_(hardware), stop_(stop) {
    lapped_.seconds = -seconds_since_launch().value_or(transport.seconds_to_join());
  }

  int run() {
    check_agreement(group_, given_);
    open_earlier_run();
    settle_config();
    take_role();
    const Json system = survey();
    Snapshot start = share_starting_state(starting_model());
    if (group_.is_worker()) allow_image_cache();
    if (group_.is_root() && !folder_) folder_ = RunFolder::create(config_);  // The trace may go into it.
    saves_.emplace(site(), state_, folder_ ? folder_->path() : fs::path(),
                   saved_ ? saved_->kept : std::nullopt);
    note(saves_->notices());
    if (!config_.output.trace.empty()) trace_.emplace(config_.output.trace, group_, role_->tracks).begin();
    group_.gather({});  // The start lasts until every rank has its state.
    const Lap startup = take_lap();
    if (!config_.link.project_from.empty()) return project(roster_.data, system, startup);
    begin_record(roster_.data, system, startup, std::move(start));
    try {
      return train();
    } catch (const std::exception& error) {
      if (recorder_) recorder_->failed(error);
      throw;
    }
  }

 private:
  /// What rank 0 decides once the steps of an epoch, or of a part of it, have ended.
  struct Verdict {
    int signal = 0;
    bool ends_epoch = true;
    std::optional<KeptState> kept;
  };

  JobSite site() const { return {config_, graph_, data_, roster_, group_, hardware_}; }

  void note(const std::vector<std::string>& notices) {
    notices_.insert(notices_.end(), notices.begin(), notices.end());
  }

  /// The time and bytes since the last call, or the job's beginning. Only rank 0 sees all the bytes.
  Lap take_lap() {
    const Lap now{clock_.seconds(), group_.transport().other_bytes()};
    const Lap before = std::exchange(lapped_, now);
    return {now.seconds - before.seconds, now.other_bytes - before.other_bytes};
  }

  void open_earlier_run() {
    const OutputConfig output = as_given(given_).output;
    if (group_.is_root() && !output.trace.empty()) check_replaceable(output.trace, kTraceOutput);
    if (!output.resume) {
      if (group_.is_root()) RunFolder::check_unused(output.folder);
      return;
    }
    if (group_.is_root()) {
      folder_ = RunFolder::reopen(output.folder);
      saved_ = read_saved_run(output.folder);
      given_ = resumed(saved_->record, given_);
    }
    given_ = broadcast_json(group_, given_).get<Settings>();
    group_.transport().set_timeout(as_given(given_).launch.timeout);
  }

  /// Each fact is looked for only once the flags have passed all that can be checked without it.
  void settle_config() {
    Facts facts{.ranks = group_.transport().size()};
    const RunConfig flags = resolve(given_, facts);
    group_ = Group(group_.transport(), flags.layout.servers);
    if (group_.is_root() && !flags.output.resume)
      init_weights_ = InitWeights(flags.model.init_weights, flags.model.spec.network);
    facts.weights = broadcast_card(group_, init_weights_.card());
    facts.weights_fingerprint = init_weights_.fingerprint();  // Only rank 0 has a use for it.
    facts.plugin = broadcast_plugin(group_, flags);
    if (flags.output.resume) {
      const Json seen =
          broadcast_json(group_, saved_ ? Json{saved_->seen.trained_on, saved_->seen.spared} : Json());
      facts.seen = {seen.at(0), seen.at(1)};
    }
    const RunConfig early = resolve(given_, facts);
    take_data(early.data.source, facts);
    if (is_imported(early.model.spec.network)) share_own_network(facts);
    // Only once the recipe has seen how few the images are can it ask for all of them.
    if (DataSpec source = early.data.source;
        std::exchange(source.val_fraction, 0) > 0 && resolve(given_, facts).data.source.val_fraction == 0)
      take_data(source, facts);
    const DeviceChoice devices =
        choose_devices(given_, facts, {roster_.place_on_host, group_.is_worker() ? 1 : 0}, group_, hardware_);
    given_ = devices.settings;
    facts.is_bfloat16_faster = devices.is_bfloat16_faster;
    config_ = resolve(given_, facts);
    graph_ = build_graph(config_);
    if (config_.compression.is_automatic) settle_choice(facts);

    if (!devices.notice.empty()) note({devices.notice});
    if (!saved_) note(config_.notices);
    if (!saved_) note(changed_inputs(given_, config_, roster_.data));
    note(roster_.data.notices);
    note(roster_.notices);
    if (saved_) note(check_resumable(saved_->record, config_, roster_.data.fingerprint));
    if (group_.is_root() && !config_.link.project_from.empty()) projection_.emplace(config_, roster_.data);
  }

  void take_data(const DataSpec& source, Facts& facts) {
    if (group_.is_worker()) data_ = open_data(source);
    roster_ = exchange_roster(group_, group_.is_worker() ? summarize(data_) : DataSummary{});
    facts.data = roster_.data;
    facts.core_share = roster_.core_share;
  }

  /// A resumed run keeps its choice, whatever its link now is.
  void settle_choice(const Facts& facts) {
    Choice choice;
    if (config_.output.resume) {
      choice = {broadcast_json(group_, saved_ ? Json(chosen_in(saved_->record)) : Json()).get<Settings>(),
                "it did so when the run began"};
    } else {
      choice = choose_compression(given_, facts, site());
    }
    config_ = with_choice(given_, facts, choice.flags);
    note({fmt::format("--gc-type auto chose {}: {}", as_flags(choice.flags), choice.reason)});
  }

  /// Only rank 0 needs Python, and only when the run starts.
  void share_own_network(Facts& facts) {
    if (saved_) {
      own_network_.graph = read_saved_graph(as_given(given_).output.folder);
    } else if (group_.is_root()) {
      own_network_ = find_own_network(resolve(given_, facts), given_, facts.weights, hardware_);
    }
    own_network_.graph = broadcast_graph(group_, own_network_.graph);
    own_network_.add_to(facts);
  }

  void take_role() {
    config_.optimizer.schedule.early_epochs = graph_.early_epochs;
    Layout& layout = config_.layout;
    if (layout.balances && !has(given_, "shares"))
      layout.shares = balanced_shares(config_, graph_, data_, roster_, group_, hardware_);
    std::vector<PlannedDevice> devices = plan_devices(config_, graph_, data_, roster_, group_, hardware_);
    if (!devices.empty()) planned_bytes_ = devices.front().bytes;
    role_ = group_.is_worker() ? make_worker(config_, graph_, data_, group_, std::move(devices), hardware_)
                               : make_server_role(config_, graph_, group_, hardware_);
    state_ = role_->state();
  }

  void allow_image_cache() const {
    const std::optional<int> asked = config_.data.cache_megabytes;
    if (!asked && config_.optimizer.schedule.epochs == 1) return;
    const size_t bytes = asked ? size_t{1'000'000} * *asked : free_memory() / 4 / roster_.workers_on_machine;
    const auto images = static_cast<size_t>(data_.train->size() + data_.val->size());
    for (Dataset* part : {data_.train.get(), data_.val.get()})
      part->keep_in_memory(bytes / images * part->size());
  }

  /// Under earlier rules, a classifier kept its rows by their positions.
  std::vector<std::string> classes_to_match() const {
    return config_.data.source.split_rules == SplitRules::third ? roster_.data.class_names
                                                                : std::vector<std::string>();
  }

  /// Of a new run, on rank 0.
  ModelState starting_model() {
    if (config_.output.resume) return {};
    std::optional<ModelState> imported = std::exchange(own_network_.initial, std::nullopt);
    ModelState model = !group_.is_root() ? ModelState{}
                       : imported && config_.model.init_weights.empty()
                           ? std::move(*imported)
                           : init_weights_.take(graph_, config_.seed, classes_to_match(), notices_);
    if (config_.model.init_weights.empty()) note(fit_whitening(model, graph_, config_, data_, group_));
    if (config_.tuning.fits_classifier && !config_.tuning.only_fits()) {
      const Stopwatch watch;
      fit_classifier(model, site());
      fit_seconds_ = watch.seconds();
    }
    return model;
  }

  /// Each rank says which buffers it has, and gets its share of the new or saved ones. Rank 0 returns them
  /// all.
  Snapshot share_starting_state(ModelState model) {
    std::vector<Snapshot> outlines;
    Snapshot job, start;
    for (const Bytes& theirs : group_.gather(Snapshot::outline(state_).pack()))
      job.merge(outlines.emplace_back(Snapshot::unpack(theirs)));
    if (group_.is_root())
      start = saved_ ? read_saved_state(config_.output.folder, graph_, job)
                     : Snapshot::of_model(std::move(model));
    if (config_.output.resume) {
      if (const auto notice = fetch_kept_state(group_, graph_, config_.output.folder,
                                               saved_ ? saved_->kept : std::nullopt, job, start))
        note({*notice});
    }
    if (group_.is_root()) {
      // Statistics of other shares would count for too much or too little from here on.
      if (saved_ && shares_in(saved_->record) != config_.layout.shares)
        start.join_replicas(shares_in(saved_->record));
      start.fit_to(job);
    }
    Snapshot::unpack(group_.scatter([&](int rank) {
      return start.share_of(rank, outlines).pack();
    })).restore(state_);
    return start;
  }

  /// Looks at the real hardware, and only then puts an emulated link in its place.
  Json survey() {
    Json system = gather_system(group_, role_->devices(), planned_bytes_);
    if (saved_ && !config_.before_choice.empty()) {
      if (const auto notice = changed_link(saved_->record.at("system"), system)) note({*notice});
    }
    if (const std::optional<Link> link = config_.link.emulated()) {
      group_.transport().emulate(*link);
      if (group_.is_root() &&
          system.at("link").at("bits_per_s") < 8 * kRealLinkHeadroom * link->bytes_per_second)
        note({fmt::format("the real link carries only about {}, so it adds to the times of --bandwidth",
                          human_bandwidth(system["link"]["bits_per_s"].get<double>() / 8))});
    }
    return system;
  }

  /// The result is rank 0's.
  TimedEpoch time_steps(TimedSteps steps, int epoch) {
    group_.barrier();
    steps.start();
    const StepHooks hooks{[] { return false; }, [&](int step) { steps.on_step(step); }};
    EpochReport sample = gather_reports(role_->train_epoch(epoch, steps.first_step(), hooks));
    sample.network_seconds = gather_least_waits();
    if (trace_) trace_->update();
    const std::vector<Bytes> rounds = group_.gather(copy_of(bytes_of(steps.round_seconds())));
    return group_.is_root() ? steps.whole_epoch(sample, values_of<double>(rounds.back())) : TimedEpoch{};
  }

  int project(const DataSummary& data, const Json& system, const Lap& startup) {
    const auto likely =
        load<double>(group_.broadcast(packed(projection_ ? projection_->likely_step_seconds() : 0.0)));
    const TimedSteps planned(config_.compression.local, likely);
    std::vector<TimedEpoch> timings(planned.passes());
    // Steps must count on, so further passes are further epochs.
    int& epochs = config_.optimizer.schedule.epochs;
    const int last_epoch = std::exchange(epochs, epochs + planned.passes() - 1);
    for (int pass = 0; pass < planned.passes(); ++pass)
      timings[pass] = time_steps(planned, last_epoch + pass);
    epochs = last_epoch;
    if (!projection_) return 0;
    config_.output.folder = folder_->path();
    RunRecord blank(config_, data, graph_.parameters.count(), system);
    blank.add_start(startup);
    const TimedEpoch timed = projection_->combined(timings);
    write_json_file(
        folder_->path() / kResultFile,
        projection_->record_from(blank.json(), timed, std::bind_front(&Saves::bytes_spared, &*saves_)));
    for (const std::string& notice : notices_) print_note(notice);
    std::cout << fmt::format("an epoch would take {} ± {:.0f}%, projected from {}; results in {}\n",
                             human_seconds(timed.seconds), std::ceil(100 * timed.margin),
                             counted(timed.sample.steps, "step"), folder_->path().string());
    return 0;
  }

  void begin_record(const DataSummary& data, const Json& system, const Lap& startup, Snapshot start) {
    if (!group_.is_root()) return;
    if (config_.devices.bfloat16 && system.at("bfloat16_instructions") == false)
      note(
          {"this processor has no fast bfloat16 instructions, so --dtype bfloat16 rounds as they would and "
           "is no faster"});
    if (system.contains("simulated")) note({"these GPUs are simulated, so no time of this run is a GPU's"});
    recorder_.emplace(std::move(*folder_), config_, graph_, data, system, saved_);
    if (fit_seconds_) recorder_->fitted_classifier(*fit_seconds_);
    recorder_->begin(startup, std::move(start), notices_);
  }

  int train() {
    stop_.heed();
    const StepHooks hooks{[&] { return stop_.read() != 0 || (recorder_ && recorder_->is_save_due()); },
                          [&](int step) {
                            if (recorder_) recorder_->step(step);
                          }};
    while (true) {
      // The workers' clocks start together: after each has received its state, and rank 0 has written its
      // files.
      group_.gather({});
      commit_save();
      const auto next = load<Position>(group_.broadcast(packed(recorder_ ? recorder_->next() : Position{})));
      if (next.epoch == 0) break;
      EpochReport report =
          config_.tuning.only_fits() ? fit(next, [&] { return stop_.read() != 0; }) : take_steps(next, hooks);
      // The statistics travel beside the signals, which spares a slow link a round trip.
      Snapshot statistics = gather_buffers(group_, state_, is_joined_to_validate);
      const Verdict verdict = judge(next, report);
      if (verdict.signal != 0 || !verdict.ends_epoch) {
        JobState state = gather_state_after(report, verdict);
        if (verdict.signal == 0) {
          if (recorder_) recorder_->part_of_epoch(report, std::move(state));
          continue;
        }
        if (recorder_) recorder_->interrupted(report, std::move(state));
        commit_save();
        return kExitSignalBase + verdict.signal;
      }
      statistics.join_replicas(config_.layout.shares);
      Snapshot::unpack(group_.broadcast(statistics.pack())).restore(state_);
      const Tallies tallies = validate(next.epoch, report);
      JobState state = gather_state_after(report, verdict);
      if (recorder_) recorder_->epoch(report, tallies, std::move(state));
    }
    // The calibration of a run that is resumed after its fit needs the logits of that fit.
    if (config_.tuning.only_fits() && !cross_validated_) fit({}, [] { return false; });
    if (has_final_scores(site())) {
      const FinalScores scores = final_scores(recorder_ ? recorder_->kept_model() : ModelState{},
                                              cross_validated_.value_or(LabelledRows()), site());
      if (recorder_) recorder_->scored(scores, take_lap());
    }
    if (recorder_) recorder_->finished();
    return 0;
  }

  EpochReport take_steps(const Position& from, const StepHooks& hooks) {
    EpochReport report = gather_reports(role_->train_epoch(from.epoch, from.steps_done, hooks));
    if (config_.layout.is_distributed()) report.network_seconds = gather_least_waits();
    if (trace_) trace_->update();
    if (config_.data.source.skip_bad_images) check_skipped();
    return report;
  }

  /// The fit counts as its epoch's one step. A run that was stopped just after that step fits again.
  EpochReport fit(const Position& from, const std::function<bool()>& should_stop) {
    const Stopwatch watch;
    ModelState model = gather_buffers(group_, state_, is_of_the_model).into_model();
    std::optional<FitScores> scores = fit_classifier(model, site(), should_stop);
    if (!scores) return {};
    Snapshot::unpack(group_.broadcast(Snapshot::of_model(std::move(model)).pack())).restore(state_);
    if (recorder_ && roster_.data.holds_nothing_out) recorder_->cross_validated(scores->cross_validation);
    cross_validated_ = std::move(scores->cross_validation.logits);
    return {.train = scores->train, .steps = 1 - from.steps_done, .seconds = watch.seconds()};
  }

  /// Adds the validation's figures to the report. With no image held out, they are those of cross-validation.
  Tallies validate(int epoch, EpochReport& report) {
    if (!roster_.data.holds_nothing_out) {
      report.add(gather_reports(role_->validate(config_.tta_of(epoch))));
      return gather_tallies();
    }
    Tallies tallies;
    const LabelledRows& logits = cross_validated_.value();
    for (size_t i = 0; i < logits.labels.size(); ++i)
      score(logits.row(i), logits.labels[i], config_.output.top_k.value_or(1), report.val, tallies);
    return tallies;
  }

  /// Only workers know the examples' classes, and only together which were skipped.
  void check_skipped() const {
    const std::vector<int64_t> skipped = group_.all_gather(role_->skipped());
    if (group_.worker_index() == 0) check_classes_read(data_, skipped);
  }

  /// An interrupted job may not get its hosts back, so its save is always whole.
  Verdict judge(const Position& from, const EpochReport& report) {
    const Schedule& schedule = config_.optimizer.schedule;
    Verdict verdict{.ends_epoch = from.steps_done + report.steps == schedule.steps_per_epoch};
    for (const int signal : group_.gather_joined(std::vector{stop_.read()}))
      verdict.signal = std::max(verdict.signal, signal);
    if (recorder_) recorder_->settle();  // Other ranks may be about to write there.
    if (group_.is_root() && verdict.signal == 0)
      verdict.kept = saves_->plan(report.store.traffic, verdict.ends_epoch && from.epoch == schedule.epochs);
    return load<Verdict>(group_.broadcast(packed(verdict)));
  }

  void commit_save() { saves_->commit(recorder_ ? recorder_->kept() : std::nullopt); }

  // The rest give their result on rank 0 only.
  EpochReport gather_reports(const EpochReport& mine) const {
    const std::vector<Bytes> gathered = group_.gather(packed(mine));
    std::vector<EpochReport> reports;
    for (size_t rank = group_.servers(); rank < gathered.size(); ++rank)
      reports.push_back(load<EpochReport>(gathered[rank]));
    return reports.empty() ? EpochReport{} : combine(reports);
  }

  Tallies gather_tallies() const {
    Tallies all;
    for (const Bytes& theirs : group_.gather(copy_of(bytes_of(role_->tallies()))))
      add_tallies(all, values_of<ClassTally>(theirs));
    return all;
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

  /// The report's lap ends here, so the writing of this state counts in the next lap.
  JobState gather_state_after(EpochReport& report, const Verdict& verdict) {
    JobState state = saves_->gather(verdict.kept);
    report.lap = take_lap();
    return state;
  }

  Stopwatch clock_;
  Lap lapped_;
  Settings given_;
  Group group_;
  const Hardware& hardware_;
  const StopSignal& stop_;
  RunConfig config_;
  Data data_;
  Roster roster_;
  OwnNetwork own_network_;
  Graph graph_;
  size_t planned_bytes_ = 0;
  std::optional<double> fit_seconds_;
  std::unique_ptr<Role> role_;
  State state_;
  std::optional<Saves> saves_;
  std::optional<Trace> trace_;
  std::optional<LabelledRows> cross_validated_;  // Set once --freeze all has fitted. Only rank 0's has rows.
  // Rank 0's.
  std::vector<std::string> notices_;
  InitWeights init_weights_;
  std::optional<RunFolder> folder_;
  std::optional<SavedRun> saved_;
  std::optional<Projection> projection_;
  std::optional<Recorder> recorder_;
};

}  // namespace

int run_job(const Settings& typed, Transport& transport, const Hardware& hardware, const StopSignal& stop) {
  try {
    return Job(typed, transport, hardware, stop).run();
  } catch (const std::exception& error) {
    transport.announce_failure(error);
    throw;
  }
}

}  // namespace trainctl
