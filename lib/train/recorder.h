#pragma once

#include "lib/train/checkpoint.h"
#include "lib/train/progress.h"
#include "lib/train/record.h"
#include "lib/train/run_folder.h"

namespace trainctl {

/// Rank 0's other job: it alone writes the run's files and speaks to the user.
class Recorder {
 public:
  Recorder(const TrainOptions& options, const Graph& graph, const DataSummary& data, const Json& system,
           const std::vector<std::string>& notices);

  void step(int64_t number) { progress_.step(number); }
  void epoch(double rate, const EpochReport& report, const ModelState& state);
  bool is_out_of_patience() const;
  void finished();
  void interrupted();
  /// Does not throw, so that the failure itself is what the user sees.
  void failed(const std::exception& error);

 private:
  void announce(const DataSummary& data, const Json& system);
  void save_model(int epoch, const ModelState& state, bool is_best);

  RunFolder folder_;
  TrainOptions options_;
  const Graph& graph_;
  ModelCard card_;
  RunRecord record_;
  Progress progress_;
};

}  // namespace trainctl
