#include <gmock/gmock.h>

#include "lib/base/core/random.h"
#include "lib/engine/optim/local_steps.h"

namespace trainctl::testing {
namespace {

using ::testing::ElementsAre;

std::vector<int64_t> ends_of_rounds(const LocalSteps& steps) {
  std::vector<int64_t> ends;
  for (int64_t step = 1; step <= steps.run_steps; ++step) {
    if (steps.ends_round(step)) ends.push_back(step);
  }
  return ends;
}

TEST(RoundSchedule, AShortRoundEndsWithItsEpochAndALongOneWithItsStageOrRun) {
  LocalSteps steps{.every = 3, .steps_per_epoch = 5, .run_steps = 10};
  EXPECT_THAT(ends_of_rounds(steps), ElementsAre(3, 5, 8, 10));
  steps = {.every = 7, .steps_per_epoch = 5, .run_steps = 20};
  EXPECT_THAT(ends_of_rounds(steps), ElementsAre(7, 14, 20));
  steps.may_span_epochs = false;
  EXPECT_THAT(ends_of_rounds(steps), ElementsAre(5, 10, 15, 20));
  steps = {.every = 4, .steps_per_epoch = 5, .run_steps = 30, .later_stages = {{6, 1}, {9, 4}, {8, 4}}};
  EXPECT_THAT(ends_of_rounds(steps), ElementsAre(4, 5, 11, 17, 20, 28, 30));
}

TEST(RoundSchedule, AMergeComesBeforeTheNextRoundsEndAndWithinItsEpoch) {
  const LocalSteps steps{.every = 4, .steps_per_epoch = 10, .run_steps = 20, .delay = 3};
  std::vector<int64_t> merges;
  for (int number = 1; number <= 4; ++number)
    merges.push_back(steps.merge_step(steps.round_numbered(number)));
  EXPECT_THAT(merges, ElementsAre(7, 9, 10, 17));
}

TEST(RoundSchedule, RoundsCoverEveryStepOnceAndAreNumberedInTurn) {
  Random random(1);
  for (int trial = 0; trial < 300; ++trial) {
    const auto draw = [&](int most) { return 1 + static_cast<int>(random.below(most)); };
    LocalSteps steps{.every = draw(20), .steps_per_epoch = draw(7)};
    steps.run_steps = steps.steps_per_epoch * draw(9);
    for (int epoch = draw(4); epoch < 10 && draw(3) > 1; epoch += draw(3) - 1)
      steps.later_stages.push_back({draw(20), epoch});
    int64_t done = 0;
    for (int64_t number = 1; done < steps.run_steps; ++number) {
      const Round round = steps.round_numbered(number);
      ASSERT_EQ(round.first, done + 1) << trial;
      ASSERT_THAT(round.length(), ::testing::AllOf(::testing::Ge(1), ::testing::Le(steps.longest())))
          << trial;
      for (; done < round.last; ++done) ASSERT_EQ(steps.rounds_done(done), number - 1) << trial;
    }
    EXPECT_EQ(done, steps.run_steps) << trial;
  }
}

}  // namespace
}  // namespace trainctl::testing
