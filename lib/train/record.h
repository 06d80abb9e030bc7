#pragma once

#include "lib/core/files.h"
#include "lib/train/json.h"
#include "lib/train/report.h"
#include "lib/train/resolve.h"

namespace trainctl {

/// Every option, keyed by its flag's name.
Json config_of(TrainOptions options);

/// result.json, which is rewritten whole at every change.
class RunRecord {
 public:
  RunRecord(fs::path file, const TrainOptions& options, const DataSummary& data, int64_t parameters,
            Json system);

  const Json& add_epoch(double rate, const EpochReport& report);
  const Json& epochs() const { return json_["epochs"]; }
  /// The first with the highest validation accuracy; 0 before any.
  int best_epoch() const;
  bool is_best(const EpochReport& report) const;
  void end(const std::string& status, const std::string& error = "");

 private:
  void write() const;

  fs::path file_;
  Json json_;
};

}  // namespace trainctl
