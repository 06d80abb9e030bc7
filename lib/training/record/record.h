#pragma once

#include "lib/base/text/json.h"
#include "lib/training/config/resolve.h"
#include "lib/training/record/epoch_report.h"
#include "lib/training/record/run_result.h"
#include "lib/training/record/scores.h"
#include "lib/training/record/tallies.h"

namespace trainctl {

/// result.json, as a run writes it. read_result takes the same schema apart.
class RunRecord {
 public:
  RunRecord(const RunConfig& config, const DataSummary& data, int64_t parameters, Json system);

  /// The saved run has taken `steps` of its next epoch.
  void continue_from(const Json& saved, int64_t steps);
  /// The starts of a run and of its resumes add up.
  void add_start(const Lap& lap);
  void add_epoch(const RunConfig& config, const EpochReport& report, const Tallies& tallies);
  /// The lap that found the scores counts as part of the last epoch.
  void add_final_scores(const FinalScores& scores, const Lap& lap);
  const Json& json() const { return json_; }
  const std::vector<EpochResult>& epochs() const { return epochs_; }
  /// By --best-by, and the first of equals; 0 before any.
  int best_epoch() const;
  void set_status(const std::string& status, const std::string& error = "");
  void set_fit_seconds(double seconds) { json_["fit_s"] = seconds; }
  void set_warning(const std::string& text) { json_["warning"] = text; }
  void set_diagnosis(Json diagnosis) { json_["diagnosis"] = std::move(diagnosis); }

 private:
  Json json_;
  std::vector<EpochResult> epochs_;
};

/// A result.json of any release, in today's form.
Json read_record(const fs::path& file);

/// A record's Layout::shares.
std::vector<int> shares_in(const Json& record);

/// For a job that was killed before it could say so itself. A record that is not "running" stays as it is.
/// Returns whether it was.
bool record_sudden_end(const fs::path& folder, const std::string& status, const std::string& error);

}  // namespace trainctl
