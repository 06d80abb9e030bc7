#include "lib/distributed/comm/mpi_transport.h"

#include <dlfcn.h>
#include <mpi.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <filesystem>
#include <list>
#include <thread>
#include <utility>

#include "lib/base/core/stopwatch.h"
#include "lib/base/core/track.h"
#include "lib/base/os/machine.h"
#include "lib/base/text/terminal.h"
#include "lib/base/text/text.h"
#include "lib/distributed/comm/host.h"
#include "lib/distributed/comm/message_reductions.h"
#include "lib/distributed/comm/mpi_reductions.h"
#include "lib/distributed/comm/peer_ranks.h"

namespace trainctl {
namespace {

// MPI's blocking calls spin, so we poll and sleep instead: briefly just after traffic, longer as it stays
// quiet.
constexpr double kShortestNap = 50e-6;
constexpr double kLongestNapWhileAwaited = 1e-3;
constexpr double kLongestNap = 10e-3;
constexpr double kNapShareOfQuiet = 1.0 / 16;
/// After a failure, how long ranks get to leave in good order before they are killed.
constexpr double kGraceSeconds = 5;
/// Starting many ranks takes a while, however short --timeout is.
constexpr double kStartSeconds = 20;

/// MPI's start and end wait for every rank, and no heartbeat runs then. Unless this is destroyed in time, it
/// ends the process, and with it the job.
class Deadline {
 public:
  Deadline(double seconds, const char* verb)
      : thread_([seconds, verb](const std::stop_token& met) {
          std::mutex mutex;
          std::unique_lock lock(mutex);
          if (std::condition_variable_any().wait_for(lock, met, std::chrono::duration<double>(seconds),
                                                     [&] { return met.stop_requested(); }))
            return;
          print_error(
              fmt::format("rank {} on {} waited {:g} s for the others to {}. Check the hosts and "
                          "--net-interface, or raise --timeout",
                          launched_rank().value_or(0), host_name(), seconds, verb));
          dismiss_mpi_daemon();
          std::_Exit(kExitFailure);
        }) {}

 private:
  std::jthread thread_;
};

/// Between start-up and shut-down one thread makes every MPI call, so transfers advance while the rank
/// computes. Rank 0 and the others also exchange heartbeats, which tell a slow rank from a frozen one.
class MpiTransport final : public Transport {
 public:
  MpiTransport(double timeout, const Sealing& sealing) : timeout_(timeout) {
    const Stopwatch joining;
    const Deadline deadline(timeout + kStartSeconds, "join");
    int provided = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided);
    if (provided < MPI_THREAD_SERIALIZED) fail("this MPI library does not support threads. Use Open MPI");
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
    MPI_Comm_size(MPI_COMM_WORLD, &size_);
    peers_.emplace(rank_, sealing, [this](ByteSpan mine) {
      Bytes all(mine.size() * size_);
      const auto each = static_cast<int>(mine.size());
      MPI_Allgather(mine.data(), each, MPI_BYTE, all.data(), each, MPI_BYTE, MPI_COMM_WORLD);
      return all;
    });
    if (peers_->objection()) mailbox_.poison(*peers_->objection());
    reductions_.emplace(*peers_);
    emulated_reductions_.emplace(rank_, size_, std::bind_front(&MpiTransport::send, this), mailbox_);
    heard_.resize(size_);
    seconds_to_join_ = joining.seconds();
    thread_ = std::jthread([this] { run(); });
  }

  ~MpiTransport() override {
    if (thread_.joinable()) close(kExitFailure);
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  std::string library() const override { return mpi_version(); }
  bool is_sealed() const override { return peers_->are_sealed(); }
  void set_timeout(double seconds) override { timeout_ = seconds; }
  bool speaks() const override { return rank_ == 0 || lost_a_rank_; }
  int64_t other_bytes() const override { return other_bytes_; }
  double seconds_to_join() const override { return seconds_to_join_; }
  void log_transfers(size_t most) override { log_.open(most); }
  std::vector<Transfer> take_transfers() override { return log_.take(); }

  void emulate(const Link& link) override {
    const std::scoped_lock lock(mutex_);
    link_.emplace(link);
  }

  void send(int to, Channel channel, SharedBytes bytes) override {
    check_carried(bytes->size() + peers_->overhead());
    if (peers_->objection() && channel != Channel::failure) return;
    const std::scoped_lock lock(mutex_);
    Outgoing& out = queued_.emplace_back(Outgoing{to, channel, std::move(bytes)});
    count(channel, out.bytes->size() + peers_->overhead());
    if (link_ && is_emulated(channel)) out.turn = link_->send(Track::now(), out.bytes->size());
    wake();
  }

  void all_reduce(Reduction reduction) override {
    size_t sent = 0;
    for (const Bytes& part : reduction.parts) sent += part.size() + peers_->overhead();
    check_carried(sent);
    const std::scoped_lock lock(mutex_);
    queued_reductions_.push_back(std::move(reduction));
    wake();
  }

  std::optional<Message> receive(Channel channel, int source, bool wait) override {
    if (auto message = mailbox_.take(channel, source, false); message || !wait) return message;
    set_awaited(true);
    auto message = mailbox_.take(channel, source, true);
    set_awaited(false);
    return message;
  }

  void close(int status) override {
    {
      const std::scoped_lock lock(mutex_);
      close_limit_ = status != 0 && rank_ == 0 ? kGraceSeconds : timeout_.load();
      wake();
    }
    thread_.join();
    const Deadline deadline(timeout_ + kGraceSeconds, "leave");
    if (lost_a_rank_ && dismiss_mpi_daemon()) std::_Exit(kExitFailure);
    if (!left_together_) MPI_Abort(MPI_COMM_WORLD, status != 0 ? status : kExitFailure);
    reductions_.reset();
    MPI_Finalize();
  }

 private:
  struct Outgoing {
    int to;
    Channel channel;
    SharedBytes bytes;
    MPI_Request request = MPI_REQUEST_NULL;
    double started = 0;
    std::optional<Passage> turn;  // On an emulated link.
  };
  struct Incoming {
    Message message;
    MPI_Request request = MPI_REQUEST_NULL;
    double started = Track::now();
    std::optional<Passage> turn;
    bool is_open = false;
  };

  void count(Channel channel, size_t bytes) {
    if (!is_of_training(channel)) other_bytes_ += static_cast<int64_t>(bytes + kMpiHeader);
  }

  void wake() {
    woken_ = true;
    wakeup_.notify_one();
  }

  void set_awaited(bool awaited) {
    const std::scoped_lock lock(mutex_);
    awaited_ = awaited;
    if (awaited) wake();
  }

  void run() {
    Stopwatch quiet;
    std::optional<Stopwatch> closing;
    MPI_Request barrier = MPI_REQUEST_NULL;
    while (true) {
      std::unique_lock lock(mutex_);
      const bool expecting = awaited_ || !sending_.empty() || !receiving_.empty() || !reductions_->idle();
      const double nap = std::min(std::clamp(quiet.seconds() * kNapShareOfQuiet, kShortestNap,
                                             expecting ? kLongestNapWhileAwaited : kLongestNap),
                                  next_due_ - Track::now());
      if (wakeup_.wait_for(lock, std::chrono::duration<double>(nap), [&] { return woken_; })) quiet.restart();
      woken_ = false;
      sending_.splice(sending_.end(), queued_);
      const std::optional<double> close_limit = close_limit_;
      std::vector<Reduction> reductions = std::exchange(queued_reductions_, {});
      const bool emulates = link_.has_value();
      lock.unlock();

      is_closing_ = close_limit.has_value();
      for (Reduction& reduction : reductions) {
        if (!emulates) {
          reductions_->start(std::move(reduction));
        } else if (!is_closing_) {
          emulated_reductions_->start(std::move(reduction));
        }
      }
      for (bool busy = true; busy;) {
        if (!close_limit) watch_peers();
        busy = advance();
        if (busy) quiet.restart();
      }
      if (!close_limit) continue;
      // Ranks keep receiving until all have sent everything, so that no send is left waiting for its match.
      if (!closing) closing.emplace();
      if (lost_a_rank_ || closing->seconds() > *close_limit) return;
      if (barrier == MPI_REQUEST_NULL && sending_.empty() && reductions_->idle())
        MPI_Ibarrier(MPI_COMM_WORLD, &barrier);
      left_together_ = barrier != MPI_REQUEST_NULL && receiving_.empty() && is_done(barrier);
      if (left_together_) return;
    }
  }

  /// Once the job is over, nothing is.
  bool is_held(double due, double now) {
    if (is_closing_ || due <= now) return false;
    next_due_ = std::min(next_due_, due);
    return true;
  }

  /// Starts and completes what it can; true if anything happened.
  bool advance() {
    // Open MPI interleaves the fragments of concurrent messages, so that all arrive late. Sent in turn, the
    // first bucket can be on its way back while later ones go out. Two at a time hide each other's handshake.
    constexpr int kMostInFlight = 2;
    std::vector<int> in_flight(size_);
    const double now = Track::now();
    next_due_ = HUGE_VAL;
    const size_t completed = sending_.remove_if([&](Outgoing& out) {
      if (out.turn && is_held(out.turn->start, now)) return false;
      const bool takes_turns = is_of_training(out.channel) && out.channel != Channel::meeting;
      if (takes_turns && in_flight[out.to] == kMostInFlight) return false;
      if (out.request == MPI_REQUEST_NULL) {
        out.started = now;
        // A message is sealed as MPI is given it, since the receiver opens messages in that order.
        if (is_sealed())
          out.bytes = share(peers_->seal(Flow::messages, out.to, *out.bytes, static_cast<int>(out.channel)));
        // No reply proves that a heartbeat or a failure was received, which MPI_Finalize needs of every send.
        (takes_turns ? MPI_Isend : MPI_Issend)(out.bytes->data(), static_cast<int>(out.bytes->size()),
                                               MPI_BYTE, out.to, static_cast<int>(out.channel),
                                               MPI_COMM_WORLD, &out.request);
      }
      if (!is_done(out.request)) {
        if (takes_turns) ++in_flight[out.to];
        return false;
      }
      if (is_of_training(out.channel))
        log_.add({out.turn.value_or(Passage{out.started, Track::now()}), out.bytes->size(),
                  Transfer::Kind::out, out.to});
      return true;
    });
    const bool started = start_receiving();
    const bool reduced = advance_reductions();
    return deliver_arrivals() || started || reduced || completed > 0;
  }

  bool advance_reductions() {
    try {
      return !has_lost_a_reduction_ && reductions_->advance(mailbox_, log_);
    } catch (const Error& error) {
      has_lost_a_reduction_ = true;
      mailbox_.poison(error);
      return false;
    }
  }

  bool start_receiving() {
    int found = 0;
    MPI_Message handle = MPI_MESSAGE_NULL;
    MPI_Status status;
    // Open MPI looks for a match first and only then reads the network, so a miss deserves a second look.
    for (int look = 0; look < 2 && found == 0; ++look)
      MPI_Improbe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &found, &handle, &status);
    if (found == 0) return false;
    int bytes = 0;
    MPI_Get_count(&status, MPI_BYTE, &bytes);
    Incoming& in = receiving_.emplace_back(
        Incoming{{status.MPI_SOURCE, static_cast<Channel>(status.MPI_TAG), Bytes(bytes)}});
    MPI_Imrecv(in.message.bytes.data(), bytes, MPI_BYTE, &handle, &in.request);
    heard_[status.MPI_SOURCE].restart();
    count(in.message.channel, bytes);
    const std::scoped_lock lock(mutex_);
    if (link_) in.turn = link_->receive(in.started, bytes);
    if (!is_emulated(in.message.channel)) in.turn.reset();
    return true;
  }

  bool deliver_arrivals() {
    std::vector<int> unfinished_sources;  // A short message must not overtake a long one.
    const double now = Track::now();
    return receiving_.remove_if([&](Incoming& in) {
      if (std::count(unfinished_sources.begin(), unfinished_sources.end(), in.message.source) > 0)
        return false;
      if (!is_done(in.request)) {
        unfinished_sources.push_back(in.message.source);
        return false;
      }
      if (!std::exchange(in.is_open, true) && !open(in.message)) return true;
      if (in.turn && is_held(in.turn->end, now)) return false;
      deliver(std::move(in.message), in.turn.value_or(Passage{in.started, now}));
      return true;
    }) > 0;
  }

  /// False for a message that must not be read, which fails the job.
  bool open(Message& message) {
    if (peers_->objection()) return false;
    try {
      peers_->open(Flow::messages, message.source, message.bytes, static_cast<int>(message.channel));
      return true;
    } catch (const Error& error) {
      mailbox_.poison(error);
      return false;
    }
  }

  void deliver(Message message, const Passage& passage) {
    if (is_of_training(message.channel))
      log_.add({passage, message.bytes.size(), Transfer::Kind::in, message.source});
    if (message.channel == Channel::failure && rank_ == 0) name_host_in(message);
    if (message.channel == Channel::part) {
      if (!is_closing_) emulated_reductions_->take(std::move(message));
    } else if (message.channel != Channel::heartbeat) {
      mailbox_.deliver(std::move(message));
    }
  }

  /// A failure is its status and then its text.
  void name_host_in(Message& failure) const {
    const std::string& host = peers_->host_of(failure.source);
    if (host == peers_->host_of(0) || text_of(failure.bytes).find(" on " + host) != std::string_view::npos)
      return;
    const Bytes place = copy_of(bytes_of(fmt::format("on {}: ", host)));
    failure.bytes.insert(failure.bytes.begin() + sizeof(int32_t), place.begin(), place.end());
  }

  void watch_peers() {
    // Under a long timeout, a beat every second would be a few percent of what a job in rounds sends.
    const double period = std::max(std::min(1.0, timeout_ / 8), timeout_ / 32);
    if (lost_a_rank_ || last_beat_.seconds() < period) return;
    // If this rank was itself suspended, it is in no position to call others silent.
    if (last_beat_.seconds() > timeout_ / 2) heard_.assign(size_, {});
    last_beat_.restart();
    // If rank 0 is the silent one, rank 1 reports it before the others would.
    const double limit = timeout_ - period + (rank_ > 1 ? kGraceSeconds : 0);
    for (int peer = rank_ == 0 ? 1 : 0; peer < (rank_ == 0 ? size_ : 1); ++peer) {
      sending_.push_back({peer, Channel::heartbeat, share({})});
      count(Channel::heartbeat, peers_->overhead());
      if (const std::scoped_lock lock(mutex_); link_) link_->send(Track::now(), 0);
      if (heard_[peer].seconds() < limit) continue;
      lost_a_rank_ = true;
      mailbox_.poison(
          Error(kExitFailure,
                fmt::format("rank {} on {} has been silent for {:g} s. Check that host, or raise --timeout",
                            peer, peers_->host_of(peer), timeout_.load())));
    }
  }

  std::atomic<double> timeout_;
  int rank_ = 0;
  int size_ = 1;
  double seconds_to_join_ = 0;
  std::optional<PeerRanks> peers_;  // Only the polling thread seals and opens.
  Mailbox mailbox_;
  TransferLog log_;
  std::atomic<bool> lost_a_rank_ = false;
  std::atomic<int64_t> other_bytes_ = 0;

  std::mutex mutex_;  // Guards this block.
  std::condition_variable wakeup_;
  bool woken_ = false;
  bool awaited_ = false;
  std::list<Outgoing> queued_;
  std::vector<Reduction> queued_reductions_;
  std::optional<double> close_limit_;
  std::optional<EmulatedLink> link_;

  // The polling thread's own.
  std::list<Outgoing> sending_;
  std::list<Incoming> receiving_;
  std::optional<MpiReductions> reductions_;
  std::optional<MessageReductions> emulated_reductions_;
  // No reduction starts after a lost one, since MPI would match it with another rank's earlier reduction.
  bool has_lost_a_reduction_ = false;
  double next_due_ = HUGE_VAL;
  bool is_closing_ = false;
  std::vector<Stopwatch> heard_;
  Stopwatch last_beat_;
  bool left_together_ = false;
  std::jthread thread_;
};

}  // namespace

std::unique_ptr<Transport> make_mpi_transport(double timeout, const Sealing& sealing) {
  return std::make_unique<MpiTransport>(timeout, sealing);
}

std::string mpi_version() {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
  int length = 0;
  MPI_Get_library_version(text.data(), &length);
  return split(text.data(), ",\n").front();
}

std::string mpi_program(const std::string& name) {
  // A profiler may stand in for MPI_Init, but PMPI_Init is always the library's own.
  Dl_info library{};
  if (::dladdr(::dlsym(RTLD_DEFAULT, "PMPI_Init"), &library) == 0) return name;
  const std::filesystem::path program =
      std::filesystem::weakly_canonical(library.dli_fname).parent_path().parent_path() / "bin" / name;
  return ::access(program.c_str(), X_OK) == 0 ? program.string() : name;
}

}  // namespace trainctl
