#include "lib/training/train/timed_steps.h"

#include <cmath>
#include <numeric>
#include <span>

namespace trainctl {
namespace {

constexpr double kSecondsTimed = 1.5;
constexpr double kFewestRounds = 3;
constexpr double kMostRounds = 1000;
constexpr int kWarmUpSteps = 2;

}  // namespace

TimedSteps::TimedSteps(const LocalSteps& steps, double likely_step_seconds)
    : steps_(steps),
      rounds_per_epoch_(steps.rounds_done(steps.steps_per_epoch)),
      warm_up_rounds_(ceil_div(kWarmUpSteps, steps.every)) {
  const double whole =
      std::clamp(kSecondsTimed / likely_step_seconds / steps.every, kFewestRounds, kMostRounds);
  rounds_ = std::min<int64_t>(rounds_per_epoch_, warm_up_rounds_ + std::llround(whole) + 1);
}

void TimedSteps::on_step(int step) {
  if (!steps_.ends_round(step)) return;
  round_seconds_.push_back(round_.seconds());
  round_.restart();
}

TimedEpoch TimedSteps::whole_epoch(const EpochReport& sample,
                                   const std::vector<double>& round_seconds) const {
  if (first_step() == 0) return {sample, sample.seconds};
  const auto whole = std::span(round_seconds).subspan(warm_up_rounds_, rounds_ - warm_up_rounds_ - 1);
  const auto count = static_cast<double>(whole.size());
  const double mean = std::reduce(whole.begin(), whole.end()) / count;
  const double warming = std::reduce(round_seconds.begin(), round_seconds.begin() + warm_up_rounds_);
  const auto untimed = static_cast<double>(rounds_per_epoch_ - rounds_ + warm_up_rounds_);
  return {sample, sample.seconds - warming + untimed * mean, margin_of_mean(whole)};
}

}  // namespace trainctl
