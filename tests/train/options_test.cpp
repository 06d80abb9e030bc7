#include <gmock/gmock.h>

#include "lib/train/resolve.h"
#include "tests/support/jobs.h"

namespace trainctl::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

Schedule schedule_of(const std::string& flags) {
  TrainOptions options = options_from(flags + " --num-examples 1280");
  resolve_ranks(options, 1);
  return schedule(options);
}

TEST(Schedule, TheRateFallsAfterTheNamedEpochs) {
  const Schedule steps = schedule_of("--num-epochs 200 --lr-decay-epoch 100,150");
  EXPECT_DOUBLE_EQ(steps.rate(1000), 0.1);
  EXPECT_DOUBLE_EQ(steps.epoch_rate(101), 0.01);
  EXPECT_DOUBLE_EQ(steps.epoch_rate(151), 0.001);
  EXPECT_THAT(*options_from("").lr_step_epochs, ElementsAre(5, 8));
}

TEST(Schedule, WarmUpThenCosine) {
  const Schedule cosine = schedule_of("--num-epochs 8 --lr-schedule cosine --warmup-epochs 2 --lr 1");
  EXPECT_DOUBLE_EQ(cosine.rate(1), 0.05);
  EXPECT_DOUBLE_EQ(cosine.rate(20), 1);
  EXPECT_DOUBLE_EQ(cosine.epoch_rate(3), 1);
  EXPECT_DOUBLE_EQ(cosine.epoch_rate(5), 0.75);
  EXPECT_NEAR(cosine.rate(80), 0, 1e-3);
}

TEST(Options, BadValuesNameTheFlagAndTheRemedy) {
  for (const auto& [flags, message] : std::vector<std::pair<std::string, std::string>>{
           {"--batch-size 0", "--batch-size takes a whole number that is at least 1"},
           {"--lr nan", "--lr takes a number"},
           {"--image-shape 1,28,28", "3,HEIGHT,WIDTH"},
           {"--growth-rate 24", "DenseNet"},
           {"--lr-schedule cosine --lr-step-epochs 3", "Drop one"},
           {"--mom 1", "below 1"},
           {"--lr-step-epochs 1,x", "--lr-step-epochs"},
           {"--rgb-mean 1,2", "three numbers"},
           {"--gc-type 1bit", "Add --kv-store dist_sync"},
           {"--gc-type 2bits", "Did you mean 2bit?"},
           {"--kv-store dist_sync --gc-type 2bit --gc-threshold 0",
            "--gc-threshold takes a number that is above 0"},
           {"--kv-store dist_sync --gc-type 1bit --gc-threshold half", "auto or a number"},
           {"--kv-store dist_sync -s 0", "needs a server"},
           {"-n 3", "Add --kv-store dist_sync"}}) {
    EXPECT_THAT(refusal_of([&flags = flags] { options_from(flags); }), HasSubstr(message));
  }
}

TEST(Options, UnderMpirunTheRanksDecide) {
  TrainOptions options = options_from("--kv-store dist_device_sync");
  resolve_ranks(options, 6);
  EXPECT_EQ(options.num_workers, 5);
  EXPECT_THAT(refusal_of([&] { resolve_ranks(options, 4); }), HasSubstr("the job has 4 ranks"));
}

}  // namespace
}  // namespace trainctl::testing
