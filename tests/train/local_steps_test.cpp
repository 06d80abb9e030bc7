#include <gmock/gmock.h>

#include <csignal>

#include "lib/training/checkpoint/safetensors.h"
#include "lib/training/config/migration.h"
#include "tests/support/runs_on_a_device.h"

namespace trainctl::testing {
namespace {

using ::testing::HasSubstr;

constexpr const char* kLocalRun =
    "--dataset shapes --network resnet8 --num-examples 40 --num-val-examples 7 --num-epochs 2 --lr 0.01 "
    "--global-batch-size 8 ";

class Rounds : public RunsOnADevice {
 protected:
  Rounds() : RunsOnADevice(kLocalRun) {}
};

TEST_P(Rounds, OfOneStepWithoutMomentumArePlainSgd) {
  const std::string flags = "--num-examples 8 --mom 0 --lr-step-epochs 1 " + replicas(2);
  train("plain", flags);
  train("local", flags + " --sync-every 1,2 --outer-momentum 0");
  train("moving", flags + " --sync-every 1,2");
  const auto filters = [&](const std::string& folder) {
    return read_safetensors(model(folder)).tensors.at("conv1.weight").floats();
  };
  const auto is_plain = ::testing::Pointwise(::testing::FloatNear(1e-6F), filters("plain"));
  EXPECT_THAT(filters("local"), is_plain);
  EXPECT_THAT(filters("moving"), ::testing::Not(is_plain));
}

TEST_P(Rounds, GiveOneResultOnEveryStore) {
  // At 32 pixels a side, rounding flips a ReLU for every other seed.
  const std::string flags =
      "--num-epochs 1 --sync-every 2 --bn-group 2 --shard-skew 0.5 --class-weights balanced --image-shape "
      "3,8,8 ";
  const auto first = train("first", flags + "--kv-store dist_sync -s 2");
  int index = 0;
  for (const std::string& layout : {replicas(2), replicas(2) + " --kv-store local --accumulate 2",
                                    replicas(2) + " --kv-store dist_allreduce"}) {
    const std::string name = std::to_string(++index);
    train(name, flags + layout);
    EXPECT_LT(largest_difference(model("first"), model(name)), kLayoutTolerance) << layout;
  }
  const auto every_step = train("every", "--num-epochs 1 --kv-store dist_sync -s 2");
  EXPECT_NEAR(
      first["epochs"][0]["push_bytes"].get<double>() / every_step["epochs"][0]["push_bytes"].get<double>(),
      3.0 / 5, 0.005);
}

// A further step that changes no weight, over the same groups of images, then leaves them where they are.
TEST_P(Rounds, LeaveRunningStatisticsThatFitTheSharedWeights) {
  const std::string same_images =
      "--no-shuffle --random-crop 0 --random-mirror 0 --bn-group 4 --num-epochs 1 ";
  train("local", same_images + "--sync-every 3 --kv-store dist_sync");
  train("again", same_images + "--global-batch-size 40 --lr 0 --init-weights " + model("local"));
  EXPECT_LT(largest_difference(model("local"), model("again")), 1e-5);
}

TEST_P(Rounds, AStopWithinOneResumesExactly) {
  int index = 0;
  for (const std::string& layout :
       {replicas(2) + " --gc-type 1bit --gc-pull requantize --optimizer adam",
        replicas(2) + " --kv-store dist_sync --gc-type topk --freeze 1",
        std::string("--kv-store dist_allreduce --gc-type 8bit --optimizer muon --shard-skew 1"),
        std::string("--kv-store dist_sync -s 2 --gc-type powersgd")}) {
    SCOPED_TRACE(layout);
    const std::string whole = fmt::format("whole{}", ++index);
    const std::string cut = fmt::format("cut{}", index);
    const std::string flags = "--sync-every 3 " + layout;
    const auto unbroken = train(whole, flags);
    // Each replica's thread hears of the signal in its own second step. A server hears nothing until a round
    // ends.
    const auto in_second_step = [] {
      thread_local int polls = 0;
      return ++polls >= 2 ? SIGTERM : 0;
    };
    EXPECT_EQ(train_until(in_second_step, cut, flags), 143);
    const TensorFile saved = read_safetensors(box / (cut + "/resume.safetensors"));
    EXPECT_EQ(saved.tensors.at("own_weights/fc.bias").dims, (std::vector<int64_t>{2, 10}));

    const auto resumed = train_in_process(box, cut, GetParam(), "--resume");
    EXPECT_TRUE(read_text(model(cut)) == read_text(model(whole)));
    EXPECT_NEAR(resumed["epochs"][0]["gc_error"], unbroken["epochs"][0]["gc_error"], 1e-12);
    EXPECT_FALSE(
        read_safetensors(box / (cut + "/resume.safetensors")).tensors.contains("own_weights/fc.bias"));
  }
}

TEST_P(Rounds, OneWorkerThatIsAskedToStopWaitsForTheOthers) {
  const std::string flags = "--sync-every 4 --kv-store dist_allreduce -n 4";
  train("whole", flags);
  std::atomic<bool> is_taken = false;
  const auto for_one_thread = [&] {
    thread_local const bool is_asked = !is_taken.exchange(true);
    return is_asked ? SIGTERM : 0;
  };
  EXPECT_EQ(train_until(for_one_thread, "cut", flags), 143);
  train_in_process(box, "cut", GetParam(), "--resume");
  EXPECT_TRUE(read_text(model("cut")) == read_text(model("whole")));
}

TEST_P(Rounds, OneThatSpansEpochsValidatesTheSharedWeightsAndSendsNoneMeanwhile) {
  const std::string flags =
      "--no-shuffle --random-crop 0 --random-mirror 0 --num-epochs 3 --kv-store dist_sync ";
  const auto epochs = train("long", flags + "--sync-every 12")["epochs"];
  const auto untrained = train("still", flags + "--sync-every 12 --lr 0")["epochs"];
  for (const int epoch : {0, 1}) {
    EXPECT_EQ(epochs[epoch]["val_loss"], untrained[epoch]["val_loss"]);
    EXPECT_LT(epochs[epoch]["push_bytes"], 100);
  }
  EXPECT_NE(epochs[1]["train_loss"], epochs[0]["train_loss"]);  // Each worker went on from its own weights.
  EXPECT_NE(epochs[2]["val_loss"], untrained[2]["val_loss"]);
}

TEST_P(Rounds, LongStagedAndDelayedOnesResumeExactlyFromAnyStep) {
  int index = 0;
  for (const std::string& flags :
       {replicas(2) + " --sync-every 7 --sync-delay 2 --gc-type 8bit",
        replicas(2) +
            " --kv-store dist_sync --sync-every 3,7 --lr-step-epochs 1 --sync-delay 2 --gc-type 2bit",
        std::string("--kv-store dist_allreduce -n 4 --sync-every 3 --sync-delay 1 --gc-type powersgd")}) {
    SCOPED_TRACE(flags);
    const std::string whole = fmt::format("whole{}", ++index);
    const std::string small = flags + " --image-shape 3,8,8 --num-epochs 3";
    train(whole, small);
    for (const int polls_before : {index, 5 + index}) {
      const std::string cut = fmt::format("cut{}-{}", index, polls_before);
      // One thread hears of the signal first, and the others then hear of it at whichever step they are.
      std::atomic<bool> is_heard = false;
      const auto later = [&] {
        thread_local int polls = 0;
        if (polls++ >= polls_before) is_heard = true;
        return is_heard ? SIGTERM : 0;
      };
      EXPECT_EQ(train_until(later, cut, small), 143);
      train_in_process(box, cut, GetParam(), "--resume");
      EXPECT_TRUE(read_text(model(cut)) == read_text(model(whole))) << polls_before;
    }
  }
}

TEST_P(Rounds, KeepEachWorkersOwnMomentumAcrossEpochs) {
  train("run", "--sync-every 2 " + replicas(2));
  const std::vector<float> both =
      read_safetensors(box / "run/resume.safetensors").tensors.at("optimizer/fc.bias").floats();
  ASSERT_EQ(both.size(), 20);
  EXPECT_FALSE(std::equal(both.begin(), both.begin() + 10, both.begin() + 10));
  const auto wider =
      train_in_process(box, "run", GetParam(), "--resume --num-epochs 3 --kv-store dist_sync -n 4");
  EXPECT_EQ(wider["epochs"].size(), 3);
}

INSTANTIATE_TEST_SUITE_P(On, Rounds, ::testing::Values("cpu", "gpu"), [](const auto& p) { return p.param; });

TEST(RoundFlags, AreRefusedWhereTheyCanDoNothing) {
  for (const auto& row : std::vector<std::pair<std::string, std::string>>{
           {"--sync-every 4", "--sync-every 4 can have no effect with one device"},
           {"--sync-every 4 --kv-store dist_async", "dist_async never does"},
           {"--sync-delay 1 --cpu-replicas 2", "--sync-delay is for --sync-every above 1"},
           {"--sync-every 4 --sync-delay 4 --cpu-replicas 2", "must be less than --sync-every 4"},
           {"--sync-every 4 --sync-delay 1 --ema 0.9 --cpu-replicas 2", "no worker holds"},
           {"--outer-lr 0.5 --cpu-replicas 2", "--outer-lr is for --sync-every above 1, not 1"},
           {"--shard-skew 1 --kv-store dist_sync -n 1", "--shard-skew can have no effect with one worker"},
           {"--gc-feedback 0", "--gc-feedback is for --gc-type other than none"},
           {"--gc-type plugin --cpu-replicas 2", "Add --gc-plugin"},
           {"--gc-type plugin --gc-plugin a.py --kv-store nccl --gpus 0,1", "Use --kv-store local"},
           {"--gc-type 2bit --gc-threshold 1 --gc-whole 8 --cpu-replicas 2", "is for --gc-threshold auto"}})
    EXPECT_THAT(refusal_of([&] { options_from(row.first); }), HasSubstr(row.second));
}

TEST(RoundFlags, AreCheckedAgainstTheRunsLength) {
  // Ten epochs of seven steps.
  const auto resolved = [](const std::string& flags) {
    return resolve(typed_options("--cpu-replicas 2 --sync-every " + flags),
                   {.data = DataSummary{"shapes", 1000, 10, {"a", "b"}}});
  };
  const auto is_noted = ::testing::Contains(HasSubstr("70 steps are one round"));
  EXPECT_THAT(resolved("70").notices, is_noted);
  EXPECT_THAT(resolved("69").notices, ::testing::Not(is_noted));
  for (const auto& row : std::vector<std::pair<std::string, std::string>>{
           {"2,4", "has 2 numbers, and the rate's 2 drops make 3 stages"},
           {"2,4 --lr-schedule cosine", "only for the stages of --lr-schedule step"},
           {"14 --sync-delay 3", "--sync-delay can have no effect"},
           {"15 --patience 2", "takes up to 3 epochs"}})
    EXPECT_THAT(refusal_of([&] { resolved(row.first); }), HasSubstr(row.second));
}

TEST(RoundFlags, ARecordOfAnEarlierReleaseKeepsRoundsWithinItsEpochs) {
  const auto rules_of = [](const Json& every) {
    const Json config{
        {"sync-every", every}, {"num-examples", 1000}, {"global-batch-size", 128}, {"split-rules", 2}};
    return migrated(Json{{"config", config}})["config"][kFormerRulesKey];
  };
  EXPECT_EQ(rules_of(7), nullptr);
  EXPECT_EQ(rules_of(8), "epochs-end-rounds");
  EXPECT_EQ(rules_of({2, 8}), "epochs-end-rounds");
  const RunConfig config =
      resolve(typed_options("--cpu-replicas 2 --sync-every 8 --former-rules epochs-end-rounds"),
              {.data = DataSummary{"shapes", 1000, 10, {"a", "b"}}});
  EXPECT_EQ(config.compression.local.round_numbered(2).last, 14);
}

}  // namespace
}  // namespace trainctl::testing
