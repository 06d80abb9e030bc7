#include "lib/training/train/saves.h"

#include <fmt/ranges.h>
#include <unistd.h>

#include <random>
#include <utility>

#include "lib/base/os/machine.h"
#include "lib/distributed/comm/host.h"

namespace trainctl {
namespace {

constexpr int64_t kTrafficASavedByte = 10;

uint64_t fresh_name() {
  std::random_device entropy;
  return uint64_t{entropy()} << 32 | entropy();
}

std::string folder_of_run(uint64_t run) { return fmt::format("kept-{:016x}", run); }

std::string prefix_of_save(const KeptState& kept) { return fmt::format("{:016x}-", kept.save); }

std::string file_of_rank(const KeptState& kept, int rank) {
  return fmt::format("{}rank{}.safetensors", prefix_of_save(kept), rank);
}

bool can_write_in(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  return !error && ::access(folder.c_str(), W_OK) == 0;
}

/// The files that this rank can see: for each rank of the save, a path or nothing.
std::vector<fs::path> kept_files(const KeptState& kept, const std::vector<fs::path>& parents) {
  std::vector<fs::path> files(kept.ranks);
  for (int rank = 1; rank < kept.ranks; ++rank) {
    for (const fs::path& parent : parents) {
      const fs::path file = parent / folder_of_run(kept.run) / file_of_rank(kept, rank);
      if (std::error_code unreadable; fs::exists(file, unreadable)) files[rank] = file;
    }
  }
  return files;
}

}  // namespace

Saves::Saves(const JobSite& site, const State& state, const fs::path& folder,
             std::optional<KeptState> resumed)
    : group_(site.group), graph_(site.graph), state_(state) {
  const bool has_one_host = site.roster.has_one_host;
  if (resumed) superseded_ = folder / folder_of_run(resumed->run);
  // Asynchronous servers hold the model in parts, and every step moves all of it anyway.
  if ((has_one_host && !site.config.link.emulated()) || site.config.layout.is_asynchronous()) return;
  const fs::path absolute = group_.is_root() ? fs::weakly_canonical(fs::absolute(folder)) : fs::path();
  place_ = std::hash<std::string>()(absolute.string());
  // A copy of a run must not delete the files on the hosts that the original still needs. A folder may be
  // someone else's, so nothing is written to a path in it that its record names.
  const bool owns_the_files = resumed && !has_one_host && resumed->place == place_;
  run_ = load<uint64_t>(group_.broadcast(packed(owns_the_files ? resumed->run : fresh_name())));
  // An emulated link is spared what a real one would be, and the run's folder still holds everything.
  const fs::path parent = has_one_host
                              ? fs::path(text_of(group_.broadcast(copy_of(bytes_of(absolute.string())))))
                              : state_directory();
  const bool can_keep = group_.is_root() || has_one_host || can_write_in(parent);
  const Json ranks = gather_json(
      group_, {{"whole", bytes_travelling(true)},
               {"model", bytes_travelling(false)},
               {"unwritable", can_keep ? "" : fmt::format("{} on {}", parent.string(), host_name())}});
  for (const Json& rank : ranks) {
    whole_bytes_ += rank.at("whole").get<int64_t>();
    model_bytes_ += rank.at("model").get<int64_t>();
    if (const std::string place = rank.at("unwritable"); !place.empty() && notices_.empty())
      notices_.push_back(fmt::format(
          "{} cannot be written, so every save brings all state to rank 0. Set XDG_STATE_HOME there to spare "
          "the links",
          place));
  }
  own_folder_ = parent / folder_of_run(run_);
  if (!notices_.empty()) model_bytes_ = whole_bytes_;
}

bool Saves::travels(const StateKey& key, bool is_whole) const {
  const bool is_first_worker = group_.worker_index() == 0;
  // An asynchronous server has a copy of the weights too, in which only its own part is up to date.
  if (key.sharing == StateKey::Sharing::replicated && !is_first_worker) return false;
  return group_.is_root() || is_whole || (is_first_worker && is_of_the_model(key));
}

/// Where rank 0 is a server, it lacks the replicated buffers. Every worker then keeps them, so that any one
/// surviving host can supply them.
bool Saves::stays(const StateKey& key) const {
  if (key.sharing == StateKey::Sharing::replicated) return group_.servers() > 0 && !is_of_the_model(key);
  return !travels(key, false);
}

int64_t Saves::bytes_travelling(bool is_whole) const {
  if (group_.is_root()) return 0;
  return Snapshot::save(state_, [&](const StateKey& key) { return travels(key, is_whole); }).bytes();
}

// A save may spend a tenth of the traffic since the save before. The run's final save is the one that lasts,
// so it may also spend what the earlier saves have left of their shares.
std::optional<KeptState> Saves::plan(const Traffic& traffic, bool ends_run) {
  const int64_t share = (traffic.pushed + traffic.pulled) / kTrafficASavedByte;
  unspent_bytes_ += share;
  const bool is_whole = whole_bytes_ <= std::max(model_bytes_, ends_run ? unspent_bytes_ : share);
  unspent_bytes_ -= is_whole ? whole_bytes_ : model_bytes_;
  if (is_whole) return std::nullopt;
  return KeptState{run_, fresh_name(), group_.transport().size(), place_};
}

int64_t Saves::bytes_spared(const Traffic& traffic, bool ends_run) {
  return plan(traffic, ends_run) ? whole_bytes_ - model_bytes_ : 0;
}

JobState Saves::gather(const std::optional<KeptState>& kept) const {
  if (kept && !group_.is_root()) {
    const Snapshot own = Snapshot::save(state_, [&](const StateKey& key) { return stays(key); });
    if (const std::string what = own.first_non_finite(); !what.empty())
      give_up("training diverged: non-finite {}. Lower --lr", what);
    std::error_code error;  // Writing the file reports it.
    fs::create_directory(own_folder_, error);
    write_safetensors(own_folder_ / file_of_rank(*kept, group_.transport().rank()),
                      own.to_tensors(graph_, Borrowing::to_write));
  }
  return {gather_buffers(group_, state_, [&](const StateKey& key) { return travels(key, !kept); }), kept};
}

void Saves::commit(const std::optional<KeptState>& in_use) {
  std::error_code ignored;  // A file that is left over does no harm.
  if (!superseded_.empty()) fs::remove_all(std::exchange(superseded_, {}), ignored);
  if (own_folder_.empty()) return;
  const auto kept = load<std::optional<KeptState>>(group_.broadcast(packed(in_use)));
  // Ranks that share the folder delete the same files. None writes its next file until all have done so.
  for (const fs::directory_entry& entry : fs::directory_iterator(own_folder_, ignored)) {
    if (!kept || !entry.path().filename().string().starts_with(prefix_of_save(*kept)))
      fs::remove(entry, ignored);
  }
  if (!kept) fs::remove(own_folder_, ignored);
}

Snapshot gather_buffers(const Group& group, const State& state,
                        const std::function<bool(const StateKey&)>& wanted) {
  Snapshot all = Snapshot::save(state, wanted);
  // Rank 0's own need no packing.
  for (Bytes& theirs : group.gather(group.is_root() ? Bytes() : std::exchange(all, {}).pack()))
    all.merge(Snapshot::unpack(std::exchange(theirs, {})));
  return all;
}

std::optional<std::string> fetch_kept_state(const Group& group, const Graph& graph, const fs::path& folder,
                                            const std::optional<KeptState>& kept, const Snapshot& outline,
                                            Snapshot& saved) {
  const auto wanted = load<std::optional<KeptState>>(group.broadcast(packed(kept)));
  if (!wanted) return std::nullopt;
  const Snapshot job = Snapshot::unpack(group.broadcast(outline.pack()));
  std::vector parents{state_directory()};
  if (group.is_root()) parents.push_back(folder);
  const std::vector<fs::path> files = kept_files(*wanted, parents);
  std::vector<int> missing;
  for (int rank = 1; rank < wanted->ranks; ++rank) {
    // Ranks may share a disk, and then only the first of them sends the file.
    const std::vector<int> have = group.all_gather(std::vector{files[rank].empty() ? 0 : 1});
    const auto holder = std::ranges::find(have, 1) - have.begin();
    if (holder == std::ssize(have)) {
      missing.push_back(rank);
      continue;
    }
    Bytes mine;
    if (holder == group.transport().rank()) mine = read_kept_state(files[rank], graph, job).pack();
    const std::vector<Bytes> sent = group.gather(std::move(mine));
    if (group.is_root()) saved.merge(Snapshot::unpack(sent[holder]));
  }
  if (missing.empty() || !group.is_root()) return std::nullopt;
  saved.drop_unshared();
  return fmt::format(
      "no host of this job has the state that rank{} {} kept at the last save, in {} of its state folder. "
      "So this resume is inexact: it has the saved model, shares out the other ranks' residuals and "
      "optimizer state, and starts any plugin's objects anew",
      missing.size() > 1 ? "s" : "", fmt::join(missing, ", "), folder_of_run(wanted->run));
}

}  // namespace trainctl
