#include <gmock/gmock.h>

#include "lib/distributed/compress/codec.h"
#include "tests/support/backends.h"
#include "tests/support/jobs.h"

// What a run does where the user says nothing.
namespace trainctl::testing {
namespace {

TEST(DefaultBatch, StaysWhileEachDeviceHas16AndPastThatTheRateFollows) {
  using Case = std::tuple<const char*, int, double, double>;
  for (const auto& [flags, batch, rate, warmup] :
       std::vector<Case>{{"-n 4", 128, 0.1, 0},
                         {"-n 8", 128, 0.1, 0},
                         {"-n 2 --cpu-replicas 4", 128, 0.1, 0},
                         {"-n 3", 129, 0.1, 0},
                         {"-n 3 --bn-group 8", 128, 0.1, 0},
                         {"-n 16", 256, 0.2, 2},
                         {"-n 8 --cpu-replicas 4 --lr 0.05 --num-epochs 200", 512, 0.2, 5},
                         {"-n 8 --bn-group 32 --warmup-epochs 1", 256, 0.2, 1},
                         {"-n 32 --optimizer adam", 512, 0.002, 2},
                         {"-n 16 --sync-every 4", 256, 0.1, 0},
                         {"-n 8 --batch-size 128", 1024, 0.1, 0}}) {
    const RunConfig c = options_from(std::string("--kv-store dist_sync ") + flags);
    EXPECT_EQ(c.layout.global_batch, batch) << flags;
    EXPECT_DOUBLE_EQ(c.optimizer.schedule.base_rate, rate) << flags;
    EXPECT_DOUBLE_EQ(c.optimizer.schedule.warmup_epochs, warmup) << flags;
  }
}

TEST(Defaults, SuitTheOptimizerAndTheNetwork) {
  const auto outer_momentum = [](const std::string& flags) {
    return options_from("--kv-store dist_sync --sync-every 5 " + flags).compression.local.momentum;
  };
  EXPECT_EQ(outer_momentum(""), 0.7);
  EXPECT_EQ(outer_momentum("--optimizer muon"), 0);
  EXPECT_EQ(outer_momentum("--optimizer muon --outer-momentum 0.5"), 0.5);
  EXPECT_EQ(options_from("--optimizer muon --kv-store dist_sync --gc-type 1bit").optimizer.momentum, 0.75);
  EXPECT_EQ(options_from("--network squeezenet1.1").optimizer.rule.kind, OptimizerKind::adam);
  EXPECT_EQ(options_from("--network squeezenet1.1 --lr 0.01").optimizer.rule.kind, OptimizerKind::sgd);
}

TEST(Defaults, SignsKeepLessOfTheirResidualWhereTheOptimizerRescalesSteps) {
  for (const auto& [flags, feedback] :
       std::map<std::string, double>{{"1bit", 1},
                                     {"1bit --optimizer adamw", 0},
                                     {"2bit --optimizer adam", 0},
                                     {"1bit --optimizer adamw --gc-pull requantize", 0.5},
                                     {"1bit --optimizer muon", 0.5},
                                     {"1bit --optimizer adamw --sync-every 4", 1},
                                     {"2bit --optimizer adam --gc-threshold 0.5", 1},
                                     {"topk --optimizer adam", 1},
                                     {"1bit --optimizer adamw --gc-feedback 0.9", 0.9},
                                     {"1bit --optimizer adamw --gc-feedback true", 1},
                                     {"1bit --gc-feedback False", 0}}) {
    EXPECT_EQ(options_from("--kv-store dist_sync --gc-type " + flags).compression.codec.feedback, feedback)
        << flags;
  }
  EXPECT_THAT(
      options_from("--kv-store dist_sync --gc-type 1bit --gc-pull requantize --gc-feedback 0").notices,
      ::testing::Contains(::testing::HasSubstr("a requantized tie is always negative")));
}

// After two steps of gradients 1 and 0 at a rate of 1, by the formula of Kingma and Ba.
TEST(Adam, TakesMomAsItsFirstBeta) {
  const auto device = make_device("reference");
  Memory memory(*device);
  for (const Space space : {Space::weights, Space::gradients}) memory.allocate(space, 16 * sizeof(float));
  Optimizer optimizer(memory, {{0, 16, {{0, 16}}}},
                      options_from("--optimizer adam --mom 0.5 --batch-size 1").optimizer.rule);
  for (int step = 1; step <= 2; ++step) {
    memory.upload(memory.whole(Space::gradients), bytes_of(std::vector<float>(16, step == 1 ? 1 : 0)));
    optimizer.begin_step(step, 1);
    optimizer.update(0);
  }
  const double second_step = (0.25 / 0.75) / std::sqrt(0.000999 / (1 - 0.999 * 0.999));
  EXPECT_NEAR(memory.download<float>(memory.whole(Space::weights)).front(), -1 - second_step, 1e-4);
}

class EveryCodec : public ::testing::TestWithParam<std::tuple<std::string, int>> {};

TEST_P(EveryCodec, LearnsWithItsDefaults) {
  SKIP_WITHOUT("cpu");
  const auto& [optimizer, every] = GetParam();
  const Sandbox box;
  std::vector<std::string> codecs = codec_names();
  std::erase(codecs, "plugin");
  codecs.emplace_back("1bit --gc-pull requantize");
  for (int index = 0; const std::string& codec : codecs) {
    const auto epochs = train_in_process(
        box, std::to_string(++index), "cpu",
        fmt::format(
            "--dataset weaves --num-classes 10 --network resnet8 --image-shape 3,8,8 --random-crop 0 "
            "--random-mirror 0 --num-examples 640 --num-val-examples 100 --num-epochs 10 --batch-size 16 "
            "--lr-schedule linear --threads 1 --kv-store dist_allreduce --optimizer {} --sync-every {} "
            "--gc-type {}",
            optimizer, every, codec))["epochs"];
    EXPECT_GT(epochs.back()["val_accuracy"], 0.5) << codec;  // A guess gets a tenth.
  }
}

INSTANTIATE_TEST_SUITE_P(With, EveryCodec,
                         ::testing::Combine(::testing::Values("sgd", "adamw", "muon"),
                                            ::testing::Values(1, 5)),
                         [](const auto& row) {
                           return fmt::format("{}_every_{}", std::get<0>(row.param), std::get<1>(row.param));
                         });

}  // namespace
}  // namespace trainctl::testing
