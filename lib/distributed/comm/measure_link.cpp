#include "lib/distributed/comm/measure_link.h"

#include <algorithm>
#include <array>
#include <thread>

#include "lib/base/core/stopwatch.h"

namespace trainctl {
namespace {

constexpr size_t kFirstBytes = 16 << 10;

struct Effort {
  size_t most_bytes;
  double long_enough;
  int busy_repeats, rested_repeats, pings;
};
constexpr Effort kGlance{256 << 10, 0.02, 1, 0, 3};
/// By Care.
constexpr std::array<Effort, 2> kEfforts{{{4 << 20, 0.05, 2, 0, 3}, {32 << 20, 0.1, 3, 3, 15}}};
constexpr int kMostPeers = 4;

/// Messages that ask for an answer have at least one byte.
class Prober {
 public:
  Prober(Transport& transport, int peer) : transport_(transport), peer_(peer) {}

  Link measure(const Effort& effort) const {
    std::vector<double> pings(effort.pings);
    for (double& ping : pings) ping = round_trip(1, 2e-3);
    std::sort(pings.begin(), pings.end());
    const double ping = pings[effort.pings / 2];
    size_t bytes = kFirstBytes;
    double seconds = 0;
    while ((seconds = round_trip(bytes, 0)) < effort.long_enough + ping && bytes < effort.most_bytes)
      bytes *= 2;
    // Back to back, the rate alone counts. What a message gains from a rest before it is the burst.
    double busy = round_trip(bytes, 0);
    for (int i = 1; i < effort.busy_repeats; ++i) busy = std::min(busy, round_trip(bytes, 0));
    double rested = busy;
    for (int i = 0; i < effort.rested_repeats; ++i) rested = std::min(rested, round_trip(bytes, seconds));
    const double rate = static_cast<double>(bytes) / std::max(busy - ping, busy / 2);
    return {rate, ping / 2, (busy - rested) * rate};
  }

 private:
  double round_trip(size_t bytes, double rest) const {
    const SharedBytes message = share(Bytes(bytes));
    std::this_thread::sleep_for(std::chrono::duration<double>(rest));
    const Stopwatch watch;
    transport_.send(peer_, Channel::control, message);
    transport_.receive(Channel::control, peer_, true);
    return watch.seconds();
  }

  Transport& transport_;
  int peer_;
};

Link slowest_link(const Group& group, const std::vector<int>& peers, const Effort& effort) {
  Transport& transport = group.transport();
  if (!group.is_root()) {
    while (!transport.receive(Channel::control, 0, true)->bytes.empty())
      transport.send(0, Channel::control, share({}));
    return {};
  }
  Link slowest;
  for (const int peer : peers) {
    const Link link = Prober(transport, peer).measure(effort);
    if (peer == peers.front() || link.bytes_per_second < slowest.bytes_per_second) slowest = link;
  }
  group.broadcast();
  return slowest;
}

}  // namespace

Link measure_link(const Group& group, Care care) {
  const int others = group.transport().size() - 1;
  const int count = std::min(others, kMostPeers);
  std::vector<int> peers(count);
  for (int i = 0; i < count; ++i) peers[i] = others * (i + 1) / count;
  return slowest_link(group, peers, kEfforts.at(static_cast<size_t>(care)));
}

Link glance_at_link(const Group& group, int peer) {
  return slowest_link(group, peer > 0 ? std::vector{peer} : std::vector<int>{}, kGlance);
}

}  // namespace trainctl
