#pragma once

#include "lib/engine/backend/state.h"
#include "lib/training/checkpoint/checkpoint.h"

namespace trainctl {

/// The named buffers of a rank or of a whole job, on the host. It knows none by name but the model's own.
class Snapshot {
 public:
  static Snapshot of_model(ModelState model);
  static Snapshot save(const State& state, const std::function<bool(const StateKey&)>& wanted);
  /// The keys and the number of their owners, without values.
  static Snapshot outline(const State& state);
  void restore(const State& state) const;
  /// The moving average of the model, if there is one. The rest of the snapshot is freed.
  ModelState into_model() &&;
  /// The name of a buffer that holds an infinity or a NaN, or "".
  std::string first_non_finite() const;

  /// The size of all owners' values.
  int64_t bytes() const;

  Bytes pack() const;
  static Snapshot unpack(ByteSpan bytes);

  /// Takes in the next rank's.
  void merge(Snapshot next);
  /// Leaves one copy of each buffer that `is_joined_to_validate`, which all replicas then restore. Each
  /// replica counts by its share of the batch, or with none, equally.
  void join_replicas(const std::vector<int>& shares);
  /// For a state that lacks some owners.
  void drop_unshared();
  /// For the job that has this outline, which may have other numbers of owners.
  void fit_to(const Snapshot& job);
  /// What one rank is to restore, given the outlines of all.
  Snapshot share_of(int rank, const std::vector<Snapshot>& outlines) const;

  /// Tensors are named and laid out as the model's, with a leading dimension for the owners and rows.
  TensorFile to_tensors(const Graph& graph, Borrowing borrowing = Borrowing::never) const;
  /// Reads the buffers that the job's outline names.
  static Snapshot from_tensors(const Graph& graph, const Snapshot& job, const TensorFile& file,
                               const std::string& source);
  size_t owners_of(const std::string& name) const;

 private:
  struct Entry {
    StateKey key;
    std::vector<std::vector<float>> copies;  ///< One for each owner, or one for all.
  };

  void add(const StateKey& key, std::vector<float> values);

  std::map<std::string, Entry> entries_;
};

inline const StateKey kWeightsKey{"weights"};
inline const StateKey kStatisticsKey{"statistics", StateKey::Sharing::averaged,
                                     StateKey::Layout::as_statistics};
inline const StateKey kAverageWeightsKey{"average_weights"};
inline const StateKey kAverageStatisticsKey{"average_statistics", StateKey::Sharing::averaged,
                                            StateKey::Layout::as_statistics};

/// Whether `Snapshot::into_model` reads the buffer.
bool is_of_the_model(const StateKey& key);
/// Whether the buffer is part of the model that is validated, and differs among replicas.
bool is_joined_to_validate(const StateKey& key);

}  // namespace trainctl
