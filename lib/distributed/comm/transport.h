#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include "lib/base/core/bytes.h"
#include "lib/base/core/error.h"
#include "lib/distributed/comm/link.h"

namespace trainctl {

/// Messages from one rank on one channel arrive in order.
enum class Channel { push, pull, control, failure, heartbeat, meeting, part };

/// An emulated link does not hold heartbeats and failures back, since a long save ahead of them would read as
/// silence. Heartbeats still take their share of its time from the messages behind them.
constexpr bool is_emulated(Channel channel) {
  return channel != Channel::failure && channel != Channel::heartbeat;
}
/// What a step sends.
constexpr bool is_of_training(Channel channel) { return is_emulated(channel) && channel != Channel::control; }

constexpr int kAnyRank = -1;

struct Message {
  int source = 0;
  Channel channel = Channel::control;
  Bytes bytes;
};

using SharedBytes = std::shared_ptr<const Bytes>;

inline SharedBytes share(Bytes bytes) { return std::make_shared<const Bytes>(std::move(bytes)); }

/// The messages that have arrived at a rank. Once a failure has, taking any message throws it.
class Mailbox {
 public:
  void deliver(Message message);
  void poison(const Error& error);
  std::optional<Message> take(Channel channel, int source, bool wait);

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Message> messages_;
  std::optional<Error> failure_;
};

/// One rank's part in an all-reduce.
struct Reduction {
  std::vector<Bytes> parts;  ///< Rank r adds part r of every rank.
  std::function<Bytes(std::vector<Bytes>)> add;
  /// With these, every rank's part r has one size. Without them, sizes are exchanged first.
  std::vector<size_t> sum_sizes;
};

/// A message of training on its way, by Track's clock.
struct Transfer {
  enum class Kind : int32_t { out, in, all_reduce };

  Passage passage;
  uint64_t bytes = 0;
  Kind kind = Kind::out;
  int32_t peer = kAnyRank;
};

/// Carries messages between the ranks of a job. Sending never blocks.
class Transport {
 public:
  virtual ~Transport() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  virtual void send(int to, Channel channel, SharedBytes bytes) = 0;
  /// Every rank makes the same calls in the same order. Each rank's sum then comes from it on Channel::pull.
  virtual void all_reduce(Reduction reduction) = 0;
  /// Throws the job's failure, if there is one.
  virtual std::optional<Message> receive(Channel channel, int source, bool wait) = 0;

  /// From now on, messages take as long as on this link. All ranks call this before the first step.
  virtual void emulate(const Link& /*link*/) { fail("ranks that are threads have no link to emulate"); }
  /// The bytes that this rank has sent or received over a link outside the steps. Every such message has
  /// rank 0 at one end, so rank 0's count is the whole job's.
  virtual int64_t other_bytes() const { return 0; }
  /// What this rank spent on finding the others, before any message.
  virtual double seconds_to_join() const { return 0; }
  /// Keeps the next `most` transfers for take_transfers.
  virtual void log_transfers(size_t /*most*/) {}
  virtual std::vector<Transfer> take_transfers() { return {}; }

  /// The MPI that carries the messages; empty if none does.
  virtual std::string library() const { return ""; }
  /// Whether its messages are encrypted and authenticated.
  virtual bool is_sealed() const { return false; }
  /// Seconds that a silent rank is waited for.
  virtual void set_timeout(double /*seconds*/) {}
  /// Whether this rank is the one to tell the user of a failure.
  virtual bool speaks() const { return rank() == 0; }
  /// Ends this rank's part in the job, with the exit status that it reached.
  virtual void close(int /*status*/) {}

  /// Makes every rank throw: the others tell rank 0, and rank 0 tells them all.
  void announce_failure(const std::exception& error);
};

/// Ranks that are threads of this process. One such rank is a run without MPI.
std::vector<std::unique_ptr<Transport>> make_local_transports(int ranks);

}  // namespace trainctl
