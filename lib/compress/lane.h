#pragma once

#include "lib/backend/device.h"

// What the codecs have in common for each bucket.
namespace trainctl {

// The part of a CodecState's buffer that belongs to the bucket with these gradients.
inline void save_part(const Memory& memory, const View& part, std::vector<float>& buffer) {
  const std::vector<float> values = memory.download<float>(part);
  buffer.insert(buffer.end(), values.begin(), values.end());
}

inline void restore_part(const Memory& memory, const View& part, const View& gradients,
                         const std::vector<float>& buffer) {
  if (part && !buffer.empty()) memory.upload(part, bytes_of(buffer).subspan(gradients.offset, part.extent()));
}

/// A bucket's two timers. Reading a GPU's timer waits for it, so none is started twice in quick succession.
struct CodecTimers {
  explicit CodecTimers(Device& device) : encode(device.make_timer()), decode(device.make_timer()) {}
  double take_seconds() const { return encode->take_seconds() + decode->take_seconds(); }

  std::unique_ptr<DeviceTimer> encode, decode;
};

/// The time of all buckets' CodecTimers since the last call.
template <class Lanes>
double take_seconds_of(const Lanes& lanes) {
  double seconds = 0;
  for (const auto& lane : lanes) seconds += lane.timers.take_seconds();
  return seconds;
}

}  // namespace trainctl
