#pragma once

#include <atomic>
#include <csignal>
#include <initializer_list>
#include <thread>

namespace trainctl {

/// Holds signals back so that they can be polled for. Make it before any thread: threads inherit the mask.
class BlockedSignals {
 public:
  explicit BlockedSignals(std::initializer_list<int> signals);
  BlockedSignals(const BlockedSignals&) = delete;
  BlockedSignals& operator=(const BlockedSignals&) = delete;
  ~BlockedSignals();

  /// A pending signal, waited for up to `seconds`, or 0.
  int take(double seconds = 0) const;

 private:
  sigset_t blocked_{};
  sigset_t previous_{};
};

/// Signals this close together are one request: `timeout`, for one, signals both a process and its group.
constexpr double kSameRequestSeconds = 1;

/// A request to stop at the next step boundary. SIGUSR1 is how one gets through mpirun. A request that comes
/// before heed(), or a second request, ends the process at once.
class StopRequest {
 public:
  StopRequest();

  /// From now on, someone looks at signal().
  void heed() { heeded_ = true; }
  /// The signal that came, or 0.
  int signal() const { return signal_; }

 private:
  BlockedSignals signals_{SIGINT, SIGTERM, SIGUSR1};
  std::atomic<bool> heeded_ = false;
  std::atomic<int> signal_ = 0;
  std::jthread watcher_;
};

}  // namespace trainctl
