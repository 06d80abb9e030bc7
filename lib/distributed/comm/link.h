#pragma once

#include <algorithm>
#include <cstddef>

namespace trainctl {

constexpr size_t kMpiHeader = 32;

/// One host's connection to the switch, the same in both directions.
struct Link {
  double bytes_per_second = 0;
  double latency = 0;  ///< One way, in seconds.
  /// What a shaped link lets through at once after a rest.
  double burst_bytes = 0;

  /// With MPI's header, and those of TCP, IP and Ethernet on each frame.
  double seconds_for(size_t bytes) const {
    constexpr size_t kFramePayload = 1448;
    constexpr size_t kFrameHeaders = 66;
    const size_t frames = (bytes + kMpiHeader + kFramePayload - 1) / kFramePayload;
    return static_cast<double>(bytes + kMpiHeader + frames * kFrameHeaders) / bytes_per_second;
  }
};

struct Passage {
  double start = 0;
  double end = 0;
};

/// When one rank's messages would pass a link that is slower than its real one. A message leaves at the start
/// of its turn on the sender's side and is held to the end of its turn on the receiver's, so it pays for its
/// length once, as through a switch, and the ranks need no common clock.
class EmulatedLink {
 public:
  explicit EmulatedLink(const Link& link) : link_(link) {}

  Passage send(double now, size_t bytes) { return take_turn(up_free_at_, now, bytes); }
  Passage receive(double now, size_t bytes) {
    const Passage turn = take_turn(down_free_at_, now, bytes);
    return {turn.start + link_.latency, turn.end + link_.latency};
  }

 private:
  Passage take_turn(double& free_at, double now, size_t bytes) const {
    const double start = std::max(now, free_at);
    free_at = start + link_.seconds_for(bytes);
    return {start, free_at};
  }

  Link link_;
  double up_free_at_ = 0;
  double down_free_at_ = 0;
};

}  // namespace trainctl
