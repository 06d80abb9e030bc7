#pragma once

#include <future>

#include "lib/base/text/progress.h"
#include "lib/training/checkpoint/checkpoint.h"
#include "lib/training/record/cross_validation.h"
#include "lib/training/record/record.h"
#include "lib/training/record/resume.h"
#include "lib/training/record/run_folder.h"
#include "lib/training/record/tensorboard.h"

namespace trainctl {

/// Where a run goes on. Epoch 0 means that it is over.
struct Position {
  int epoch = 0;
  int steps_done = 0;
};

/// Rank 0's other job: it alone writes the run's files and speaks to the user.
class Recorder {
 public:
  Recorder(RunFolder folder, RunConfig config, const Graph& graph, const DataSummary& data,
           const Json& system, const std::optional<SavedRun>& saved);

  void fitted_classifier(double seconds) { record_.set_fit_seconds(seconds); }
  /// Saves the starting state, so that a run can be resumed as soon as it has a result.json.
  void begin(const Lap& start, Snapshot state, const std::vector<std::string>& notices);
  Position next() const;
  void step(int64_t number);
  /// Waits for a save that is being written. Throws if that has failed, or the run's folder has been deleted
  /// or replaced.
  void settle();
  /// Reports cover the steps since next(). Where GPUs train, the save may be written beside the next steps,
  /// and the epoch is printed once it is.
  void epoch(const EpochReport& report, const Tallies& tallies, JobState state);
  /// By --save-minutes. Any thread may ask during an epoch.
  bool is_save_due() const;
  void part_of_epoch(const EpochReport& report, JobState state);
  void interrupted(const EpochReport& report, JobState state);
  void cross_validated(const CrossValidation& found) const {
    write_cross_validation(folder_.path(), found, data_.val_fingerprint);
  }
  /// The model of best.safetensors, once the last epoch is recorded.
  ModelState kept_model() const;
  /// The temperature goes into the kept model's checkpoint.
  void scored(const FinalScores& scores, const Lap& lap);
  void finished();
  /// What the last save that was written relies on.
  const std::optional<KeptState>& kept() const { return kept_; }
  /// Does not throw, so that the failure itself is what the user sees.
  void failed(const std::exception& error);

 private:
  /// Of a saved state. Only at an epoch's end does it hold the model that was validated.
  enum class Moment { within_an_epoch, after_an_epoch };

  int epochs_done() const { return static_cast<int>(record_.epochs().size()); }
  void announce();
  void check_health(const EpochReport& report, const Snapshot& state) const;
  void add_part(const EpochReport& report, const Snapshot& state);
  void save_model(const ModelState& model, const std::vector<std::string>& names) const;
  std::vector<std::string> periodic_files() const;
  void save_last_model(const std::optional<ModelState>& model) const;
  void write_save(JobState state, Moment moment, std::optional<ModelState> model) const;
  void save_run(JobState state, Moment moment);
  void save_beside_training(JobState state, Moment moment);
  void finish_saving();
  void write_record() const;
  void print_epoch();

  RunFolder folder_;
  RunConfig config_;
  const Graph& graph_;
  DataSummary data_;
  ModelCard card_;
  RunRecord record_;
  EpochReport partial_;
  Tallies tallies_;  // The last epoch's.
  Progress progress_;
  std::optional<EventFile> events_;
  std::optional<ModelState> unsaved_model_;  // The last whole epoch's, if its save was skipped.
  std::optional<KeptState> kept_;
  Stopwatch since_save_, since_folder_check_;
  bool is_epoch_untold_ = false;
  // A save that another thread writes. It reads the members above, so nothing may change them meanwhile.
  std::future<void> saving_;
};

}  // namespace trainctl
