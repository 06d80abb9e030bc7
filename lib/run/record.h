#pragma once

#include "lib/config/resolve.h"
#include "lib/run/epoch_report.h"
#include "lib/run/run_result.h"
#include "lib/text/json.h"

namespace trainctl {

/// result.json, as a run writes it. read_result takes the same schema apart.
class RunRecord {
 public:
  RunRecord(const RunConfig& config, const DataSummary& data, int64_t parameters, Json system);

  void continue_from(const Json& saved);
  void add_epoch(const RunConfig& config, const EpochReport& report);
  const Json& json() const { return json_; }
  const std::vector<EpochResult>& epochs() const { return epochs_; }
  /// The first with the highest validation accuracy; 0 before any.
  int best_epoch() const;
  void set_status(const std::string& status, const std::string& error = "");
  void set_diagnosis(Json diagnosis) { json_["diagnosis"] = std::move(diagnosis); }

 private:
  Json json_;
  std::vector<EpochResult> epochs_;
};

/// For a job that was killed before it could say so itself. A record that is not "running" stays as it is.
void record_sudden_end(const fs::path& folder, const std::string& status, const std::string& error);

}  // namespace trainctl
