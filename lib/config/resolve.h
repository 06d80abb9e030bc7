#pragma once

#include "lib/config/run_config.h"
#include "lib/plan/program.h"

namespace trainctl {

/// What ranks that do not read the data need to know about it.
struct DataSummary {
  std::string name;
  int64_t train_examples = 0;
  int64_t val_examples = 0;
  std::vector<std::string> class_names;
  std::string fingerprint;
  std::vector<std::string> notices;
  int64_t skipped_images = 0;
  bool large_images = false;
  bool streams = false;
};
DataSummary summarize(const Data& data);

/// What a run depends on besides its flags, in the order in which it becomes known.
struct Facts {
  std::optional<int> ranks;          ///< Once the job is launched.
  std::optional<ModelCard> weights;  ///< Of --init-weights.
  std::optional<DataSummary> data;
  int core_share = 1;
};

/// Checks and completes all that these facts allow, so that bad input is refused before the next is looked
/// for. With the data, the result is whole. Every rank reaches the same one.
RunConfig resolve(const Settings& given, const Facts& facts = {});

ModelCard model_card(const RunConfig& config, const DataSummary& data);
PlanOptions plan_options(const RunConfig& config, const Target& target);

}  // namespace trainctl
