#pragma once

#include "lib/checkpoint/snapshot.h"
#include "lib/config/options.h"
#include "lib/run/epoch_report.h"
#include "lib/text/json.h"

namespace trainctl {

/// What resume.safetensors holds beside its tensors.
struct SavedRun {
  /// result.json as it was then, so that one atomic file has everything.
  Json record;
  /// The steps of the next epoch that were already done.
  EpochReport partial;
};

void write_resume_file(const fs::path& folder, const Graph& graph, const Snapshot& state,
                       const SavedRun& run);
/// Refuses if the folder has nothing to resume.
SavedRun read_saved_run(const fs::path& folder);
Snapshot read_saved_state(const fs::path& folder, const Graph& graph);

/// Gives the options that the command line left out their saved values. A command that says anything about
/// the layout gets only the global batch from the old one.
void adopt_saved_options(TrainOptions& options, const Json& saved_config);
/// After resolve_layout: the saved BatchNorm group stays, if the command has none and the new layout allows
/// it.
void keep_saved_bn_group(TrainOptions& options, const Json& saved_config);

/// Refuses resolved options, or data, that would make it another run. Returns notices of what is inexact.
std::vector<std::string> check_resumable(const TrainOptions& options, const std::string& data_fingerprint,
                                         const Json& saved_record);

}  // namespace trainctl
