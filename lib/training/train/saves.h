#pragma once

#include "lib/training/record/resume.h"
#include "lib/training/train/job_site.h"

namespace trainctl {

/// Brings a job's state to rank 0 for a save. Where that would be more than a tenth of the traffic on the
/// links, it brings only the model, and each other rank keeps the rest of its state in a file on its own
/// host. All ranks make the same calls in the same order.
class Saves {
 public:
  /// Only rank 0 passes the run's `folder`, and the kept state that a `resumed` run was saved with.
  Saves(const JobSite& site, const State& state, const fs::path& folder, std::optional<KeptState> resumed);

  /// What rank 0 should tell the user.
  const std::vector<std::string>& notices() const { return notices_; }
  /// Only rank 0 calls it, after steps that sent this traffic. The result goes to every rank's gather().
  std::optional<KeptState> plan(const Traffic& traffic, bool ends_run);
  /// In place of plan(), for a projection: how many bytes fewer that save would send than a whole one.
  int64_t bytes_spared(const Traffic& traffic, bool ends_run);
  /// Only rank 0 gets the state.
  JobState gather(const std::optional<KeptState>& kept) const;
  /// Once rank 0 has written a save, which names `in_use`, the ranks delete the files of all other saves.
  void commit(const std::optional<KeptState>& in_use);

 private:
  bool travels(const StateKey& key, bool is_whole) const;
  bool stays(const StateKey& key) const;
  int64_t bytes_travelling(bool is_whole) const;

  Group group_;
  const Graph& graph_;
  const State& state_;
  uint64_t run_ = 0;
  fs::path own_folder_;  // Empty in a job that keeps nothing.
  std::vector<std::string> notices_;
  // Only rank 0 uses the rest.
  fs::path superseded_;  // The resumed save's files in the run's folder, until the next save is written.
  uint64_t place_ = 0;
  int64_t whole_bytes_ = 0, model_bytes_ = 0;
  int64_t unspent_bytes_ = 0;  // Of the share that this job's saves may take.
};

/// The buffers of all ranks for which `wanted` holds, on rank 0.
Snapshot gather_buffers(const Group& group, const State& state,
                        const std::function<bool(const StateKey&)>& wanted);

/// For a resume. On rank 0, adds what the ranks find of a kept state to `saved`, and returns a notice if any
/// of it is missing. All ranks call it; the other arguments are rank 0's.
std::optional<std::string> fetch_kept_state(const Group& group, const Graph& graph, const fs::path& folder,
                                            const std::optional<KeptState>& kept, const Snapshot& outline,
                                            Snapshot& saved);

}  // namespace trainctl
