#pragma once

#include <atomic>
#include <csignal>
#include <initializer_list>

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

/// A request to stop at the next step boundary. SIGUSR1 is how one gets through mpirun.
class StopRequest {
 public:
  /// The first signal that came, or 0.
  int signal();

 private:
  BlockedSignals signals_{SIGINT, SIGTERM, SIGUSR1};
  std::atomic<int> first_ = 0;
};

}  // namespace trainctl
