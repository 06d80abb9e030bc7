#pragma once
#include "lib/compress/codec.h"

// What the codecs have in common for each bucket.
namespace trainctl {

/// Declares the residuals of each bucket's encoding op, and its velocity if it has one.
template <class Part, class EncoderOf>
void declare_feedback(State& state, const Memory& memory, const std::vector<Part>& buckets,
                      EncoderOf encoder_of) {
  std::vector<View> residuals, velocities;
  for (const Part& bucket : buckets) {
    const auto& op = std::invoke(encoder_of, bucket);
    residuals.push_back(op.residuals);
    if constexpr (requires { op.velocity; }) velocities.push_back(op.velocity);
  }
  declare_views(state, {"residual", StateKey::Sharing::summed, StateKey::Layout::as_buckets}, memory,
                residuals);
  declare_views(state, {"velocity", StateKey::Sharing::summed, StateKey::Layout::as_buckets}, memory,
                velocities);
}

/// A bucket's two timers.
struct CodecTimers {
  explicit CodecTimers(Device& device) : encode(device.make_timer()), decode(device.make_timer()) {}
  double take_seconds() const { return encode->take_seconds() + decode->take_seconds(); }

  std::unique_ptr<DeviceTimer> encode, decode;
};

inline void launch_timed(const Executable& ops, DeviceTimer& timer) {
  timer.start();
  ops.launch();
  timer.stop();
}

/// The time of all buckets' CodecTimers since the last call.
template <class Buckets>
double take_seconds_of(const Buckets& buckets) {
  double seconds = 0;
  for (const auto& bucket : buckets) seconds += bucket.timers.take_seconds();
  return seconds;
}

}  // namespace trainctl
