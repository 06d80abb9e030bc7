#include "lib/os/signals.h"

#include <pthread.h>

#include <algorithm>
#include <cstdlib>

#include "lib/core/error.h"
#include "lib/core/stopwatch.h"

namespace trainctl {

BlockedSignals::BlockedSignals(std::initializer_list<int> signals) {
  sigemptyset(&blocked_);
  for (const int signal : signals) sigaddset(&blocked_, signal);
  pthread_sigmask(SIG_BLOCK, &blocked_, &previous_);
}

BlockedSignals::~BlockedSignals() {
  // What is still pending came too late to matter, and would kill the process once unblocked.
  while (take() != 0) {
  }
  pthread_sigmask(SIG_SETMASK, &previous_, nullptr);
}

int BlockedSignals::take(double seconds) const {
  const auto whole = static_cast<time_t>(seconds);
  const timespec limit{whole, static_cast<long>((seconds - static_cast<double>(whole)) * 1e9)};
  return std::max(0, sigtimedwait(&blocked_, nullptr, &limit));
}

StopRequest::StopRequest()
    : watcher_([this](const std::stop_token& done) {
        Stopwatch since_request;
        while (!done.stop_requested()) {
          const int signal = signals_.take(0.02);
          if (signal == 0 || (signal_ != 0 && since_request.seconds() < kSameRequestSeconds)) continue;
          if (!heeded_ || signal_ != 0) std::_Exit(kExitSignalBase + signal);
          signal_ = signal;
          since_request.restart();
        }
      }) {}

}  // namespace trainctl
