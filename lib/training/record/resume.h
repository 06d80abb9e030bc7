#pragma once

#include "data/dataset.h"
#include "lib/base/text/json.h"
#include "lib/training/checkpoint/snapshot.h"
#include "lib/training/record/epoch_report.h"

namespace trainctl {

/// Names the files in which the other ranks of a save have kept their state, each on its own host.
struct KeptState {
  uint64_t run = 0, save = 0;  ///< Random, so that no file of another run or save is taken for this one's.
  int ranks = 0;
  uint64_t place = 0;  ///< A hash of the path of the run's folder, which tells a copy of that folder apart.
};

/// What a save brings to rank 0.
struct JobState {
  Snapshot buffers;
  std::optional<KeptState> kept;
};

/// What resume.safetensors holds beside its tensors.
struct SavedRun {
  /// result.json as it was then, so that one atomic file has everything.
  Json record;
  /// The steps of the next epoch that were already done.
  EpochReport partial;
  std::optional<KeptState> kept;
  SeenImages seen;  ///< By the initial weights, which a resume does not read.
};

void write_resume_file(const fs::path& folder, const Graph& graph, const Snapshot& state,
                       const SavedRun& run);
/// Refuses if the folder has nothing to resume.
SavedRun read_saved_run(const fs::path& folder);
/// For an imported network. Refuses a resume file that holds no graph.
std::shared_ptr<const Graph> read_saved_graph(const fs::path& folder);
/// The buffers that the job's outline names.
Snapshot read_saved_state(const fs::path& folder, const Graph& graph, const Snapshot& job);
/// The same, from one rank's file of a KeptState.
Snapshot read_kept_state(const fs::path& file, const Graph& graph, const Snapshot& job);

}  // namespace trainctl
