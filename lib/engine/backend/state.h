#pragma once

#include <functional>
#include <string>

#include "lib/engine/backend/device.h"

namespace trainctl {

/// All that saving, resuming and a change of layout need to know of a buffer.
struct StateKey {
  enum class Sharing {
    replicated,  ///< All owners have the same.
    sharded,     ///< Each has a part, and zeros elsewhere.
    averaged,    ///< Each has its own. On another layout, all start from the mean.
    summed,      ///< Each has its own. On another layout, the sum is shared out.
    unshared,    ///< Each has its own, which means nothing beside other owners. On another layout, all start
                 ///< anew.
  };
  /// Buckets leave out the frozen tensors, and so does `one_a_tensor`. The values of an `opaque` buffer
  /// are bytes that only its owner can read, and their number may differ among owners.
  enum class Layout { as_weights, as_buckets, as_statistics, one_a_tensor, flat, opaque };

  std::string name;  ///< In resume.safetensors, so it never changes.
  Sharing sharing = Sharing::replicated;
  Layout layout = Layout::as_weights;
  int rows = 1;  ///< Each has the layout.
  /// It is dropped when the summed buffers are shared out anew.
  bool is_of_one_layout = false;

  bool is_per_owner() const { return sharing != Sharing::replicated && sharing != Sharing::sharded; }
};

/// Something that outlasts a step. Whoever owns it declares it, and it is then saved and resumed.
struct StateBuffer {
  StateKey key;
  /// Empty while there is nothing to save.
  std::function<std::vector<float>()> save;
  /// Not called if nothing was saved.
  std::function<void(const std::vector<float>&)> restore;
};

/// Valid while the owners live.
using State = std::vector<StateBuffer>;

/// Declares the buffer that is these parts of a device's memory, one after the other, unless all are empty.
/// They follow `lead` bytes that are no part of it, and are saved as zeros.
void declare_views(State& state, StateKey key, const Memory& memory, std::vector<View> parts,
                   size_t lead = 0);

/// Makes a buffer sharded, for an owner of these views of each row.
void shard(StateBuffer& buffer, std::vector<View> owned);

}  // namespace trainctl
