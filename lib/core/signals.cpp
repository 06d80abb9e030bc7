#include "lib/core/signals.h"

#include <pthread.h>

#include <algorithm>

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

int StopRequest::signal() {
  int none = 0;
  if (first_ == 0) first_.compare_exchange_strong(none, signals_.take());
  return first_;
}

}  // namespace trainctl
