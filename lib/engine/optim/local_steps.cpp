#include "lib/engine/optim/local_steps.h"

#include <algorithm>

#include "lib/base/core/shape.h"

namespace trainctl {
namespace {

/// A stage, as a series of periods that each begin with a new round.
struct Stretch {
  int64_t steps_before = 0, rounds_before = 0;
  int64_t every = 1;
  int64_t period = 1;  // An epoch, or one round that is longer.
  int64_t last_step = 0;

  int64_t rounds_a_period() const { return ceil_div(period, every); }
  int64_t number_at(int64_t step) const {
    const int64_t done = step - steps_before - 1;
    return rounds_before + done / period * rounds_a_period() + done % period / every + 1;
  }
  Round round(int64_t number) const {
    const int64_t done = number - rounds_before - 1;
    const int64_t before_period = steps_before + done / rounds_a_period() * period;
    const int64_t before = before_period + done % rounds_a_period() * every;
    return {number, before + 1, std::min({before + every, before_period + period, last_step})};
  }
};

/// The first stage for which `is_wanted` holds, or else the last.
template <class Predicate>
Stretch find_stretch(const LocalSteps& steps, const Predicate& is_wanted) {
  constexpr int64_t kNever = std::numeric_limits<int64_t>::max();
  Stretch stretch{0, 0, steps.every, steps.period_of(steps.every), kNever};
  for (const auto& [every, after_epoch] : steps.later_stages) {
    stretch.last_step = after_epoch * steps.steps_per_epoch;
    const bool is_empty = stretch.last_step == stretch.steps_before;
    if (!is_empty && is_wanted(stretch)) return stretch;
    stretch = {stretch.last_step, is_empty ? stretch.rounds_before : stretch.number_at(stretch.last_step),
               every, steps.period_of(every), kNever};
  }
  return stretch;
}

}  // namespace

std::vector<int> LocalSteps::lengths() const {
  std::vector<int> all{every};
  for (const Stage& stage : later_stages) all.push_back(stage.every);
  return all;
}

int LocalSteps::longest() const { return std::ranges::max(lengths()); }

Round LocalSteps::round_at(int64_t step) const {
  const auto holds_it = [&](const Stretch& stretch) { return step <= stretch.last_step; };
  return round_numbered(find_stretch(*this, holds_it).number_at(step));
}

Round LocalSteps::round_numbered(int64_t number) const {
  const auto holds_it = [&](const Stretch& stretch) {
    return number <= stretch.number_at(stretch.last_step);
  };
  Round round = find_stretch(*this, holds_it).round(number);
  if (round.first <= run_steps) round.last = std::min(round.last, run_steps);
  return round;
}

int64_t LocalSteps::merge_step(const Round& round) const {
  return std::min(
      {round.last + delay, round_numbered(round.number + 1).last - 1, round_up(round.last, steps_per_epoch)});
}

}  // namespace trainctl
