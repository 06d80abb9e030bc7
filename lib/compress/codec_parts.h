#pragma once
#include "lib/compress/codec.h"

// What the codecs have in common for each bucket.
namespace trainctl {

/// Appends the residuals of a bucket's op to the state, and its velocity if it has one.
template <class Encoder>
void save_feedback(const Memory& memory, const Encoder& op, CodecState& state) {
  const auto save = [&](const View& part, std::vector<float>& buffer) {
    const std::vector<float> values = memory.download<float>(part);
    buffer.insert(buffer.end(), values.begin(), values.end());
  };
  save(op.residuals, state.residuals);
  if constexpr (requires { op.velocity; }) save(op.velocity, state.velocity);
}

template <class Encoder>
void restore_feedback(const Memory& memory, const Encoder& op, const CodecState& state) {
  const auto restore = [&](const View& part, const std::vector<float>& buffer) {
    if (part && !buffer.empty())
      memory.upload(part, bytes_of(buffer).subspan(op.gradients.offset, part.extent()));
  };
  restore(op.residuals, state.residuals);
  if constexpr (requires { op.velocity; }) restore(op.velocity, state.velocity);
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
template <class Lanes>
double take_seconds_of(const Lanes& lanes) {
  double seconds = 0;
  for (const auto& lane : lanes) seconds += lane.timers.take_seconds();
  return seconds;
}

}  // namespace trainctl
