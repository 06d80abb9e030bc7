#pragma once

#include <nlohmann/json.hpp>

#include "lib/core/files.h"
#include "lib/train/report.h"
#include "lib/train/resolve.h"

namespace trainctl {

using Json = nlohmann::ordered_json;

/// JSON text. A path that is not UTF-8 loses its odd bytes rather than the run.
std::string json_text(const Json& json, int indent = -1);

/// Every option, keyed by its flag's name.
Json config_of(TrainOptions options);

/// result.json, which is rewritten whole at every change.
class RunRecord {
 public:
  RunRecord(fs::path file, const TrainOptions& options, const DataSummary& data, int64_t parameters,
            Json system);

  const Json& add_epoch(double rate, const EpochReport& report);
  const Json& epochs() const { return json_["epochs"]; }
  void end(const std::string& status, const std::string& error = "");

 private:
  void write() const;

  fs::path file_;
  Json json_;
};

}  // namespace trainctl
