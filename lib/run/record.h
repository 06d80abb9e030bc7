#pragma once

#include "lib/config/resolve.h"
#include "lib/os/files.h"
#include "lib/run/epoch_report.h"
#include "lib/text/json.h"

namespace trainctl {

/// Every option, keyed by its flag's name.
Json config_of(TrainOptions options);

/// result.json.
class RunRecord {
 public:
  RunRecord(fs::path file, const TrainOptions& options, const DataSummary& data, int64_t parameters,
            Json system);

  void continue_from(const Json& saved);
  void add_epoch(double rate, const EpochReport& report);
  const Json& json() const { return json_; }
  const Json& epochs() const { return json_["epochs"]; }
  /// The first with the highest validation accuracy; 0 before any.
  int best_epoch() const;
  void set_status(const std::string& status, const std::string& error = "");
  void set_diagnosis(Json diagnosis) { json_["diagnosis"] = std::move(diagnosis); }
  void write() const;

 private:
  fs::path file_;
  Json json_;
};

/// For a job that was killed before it could say so itself. A record that is not "running" stays as it is.
void record_sudden_end(const fs::path& folder, const std::string& status, const std::string& error);

}  // namespace trainctl
