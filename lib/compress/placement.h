#pragma once

#include "lib/backend/view.h"

namespace trainctl {

/// Hands out a codec's buffers, in units of four bytes, from Space::codec and Space::wire.
struct Placement {
  size_t state_end = 0;
  size_t wire_end = 0;

  View state(int64_t count) { return take(Space::codec, state_end, count); }
  View wire(int64_t count) { return take(Space::wire, wire_end, count); }

 private:
  static View take(Space space, size_t& end, int64_t count) {
    if (count == 0) return {};
    const View view = View::dense(space, end, vector_shape(count));
    end += round_up<size_t>(view.extent(), 64);
    return view;
  }
};

}  // namespace trainctl
