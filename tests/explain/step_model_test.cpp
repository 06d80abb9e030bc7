#include <gmock/gmock.h>

#include "lib/base/core/error.h"
#include "lib/base/text/units.h"
#include "lib/commands/explain/answer.h"
#include "lib/training/record/diagnosis.h"

namespace trainctl::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

// Messages are a gigabyte, so their headers do not show.
constexpr Link kLink{1e9};
constexpr RoundCost kGigabyte{1e9, 1e9};

TEST(StepModel, OneBucketTakesComputeThenPushThenPull) {
  const std::vector<BucketCost> one{{10, 0.25, 0.5, {{1e9, 2e9, 4, 0.125}}}};
  const double worker = 10 + 0.25 + 0.5 + 0.125;
  EXPECT_NEAR(predict_step({one, 3, 1}, {1e9, 1}), worker + (3 + 1) + 4 + (6 + 1), 1e-5);
  // With more servers than workers, a worker's own link is the limit.
  EXPECT_NEAR(predict_step({one, 2, 4}, kLink), worker + 1 + 4.0 / 4 + 2, 1e-5);
  EXPECT_NEAR(predict_step({one, 4, 0}, kLink), worker + 0.75 * 1 + 4.0 / 4 + 0.75 * 2, 1e-5);
  EXPECT_NEAR(predict_step({one, 1, 1}, {1e9, 0, 0.5e9}), worker + 0.5 + 4 + 1.5, 1e-5);
}

TEST(StepModel, BackwardHidesAllButTheLastBucket) {
  EXPECT_NEAR(predict_step({std::vector(4, BucketCost{5, 0, 0, {kGigabyte}}), 1, 1}, kLink), 20 + 2, 1e-5);
}

TEST(StepModel, PullsOverlapPushesOnlyWithAServer) {
  const std::vector buckets(4, BucketCost{0, 0, 0, {kGigabyte}});
  EXPECT_NEAR(predict_step({buckets, 1, 1}, kLink), 4 + 1, 1e-5);
  EXPECT_NEAR(predict_step({buckets, 2, 0}, kLink), 8 * 0.5, 1e-5);
}

TEST(StepModel, ASecondRoundWaitsForTheFirst) {
  EXPECT_NEAR(predict_step({{{1, 0, 0, {kGigabyte, kGigabyte}}}, 1, 1}, {1e9, 0.5}), 1 + 4 * 1.5, 1e-5);
}

TEST(Explain, BreaksEvenWhereTheGainIsFivePercent) {
  const Findings findings{.steps_per_epoch = 7,
                          .step_seconds = 10,
                          .link = kLink,
                          .candidates = {{"none", "", {{{10, 0, 0, {kGigabyte}}}, 1, 1}},
                                         {"free", "", {{{10, 0, 0, {{}}}}, 1, 1}}}};
  const Json free = answer_of(findings)["codecs"][1];
  EXPECT_NEAR(free["speedup"], 1.2, 1e-5);
  EXPECT_NEAR(free["epoch_s"], 70, 1e-4);
  // Two gigabytes take 5% of ten seconds at 32 Gbit/s.
  EXPECT_NEAR(free["break_even_bits_per_s"], 32e9, 0.04e9);
}

TEST(Explain, AdvisesTheBetterStoreAgainstAllReduceAndOnlyASafeCodec) {
  const auto sending = [](double bytes) { return StepCost{{{1, 0, 0, {{bytes, bytes}}}}, 4, 1}; };
  const Json answer = answer_of({.store = "dist_sync",
                                 .steps_per_epoch = 1,
                                 .link = kLink,
                                 .candidates = {{"none", "--gc-type none", sending(4e9), 0},
                                                {"free", "--gc-type free", sending(0)},
                                                {"half", "--gc-type half", sending(2e9), 1}},
                                 .command = "train"});
  // All-reduce sends three quarters of a payload each way. A server takes four in, and sends four back.
  EXPECT_NEAR(answer["stores"][0]["uncompressed_epoch_s"], 1 + 6, 1e-4);
  EXPECT_NEAR(answer["stores"][1]["speedup"], 7.0 / (1 + 16), 1e-4);
  EXPECT_NEAR(answer["advice"]["speedup"], 7.0 / (1 + 3), 1e-4);
  EXPECT_EQ(answer["advice"]["command"], "train --kv-store dist_allreduce --gc-type half");
}

TEST(Units, AreReadAsPeopleTypeThem) {
  for (const char* text : {"1gbit", "1000Mbit", " 1 Gbit/s ", "1Gbps", "1Gb/s", "1e6kbit"})
    EXPECT_DOUBLE_EQ(parse_bandwidth("--b", text), 1.25e8) << text;
  for (const char* text : {"1000", "1g", "125MB/s", "125MBps", "gbit", "nangbit"})
    EXPECT_THAT([&] { parse_bandwidth("--b", text); }, ThrowsMessage<Error>(HasSubstr("--b takes"))) << text;
  for (const char* text : {"100us", "0.1 ms", "100µs", "1e-4s"})
    EXPECT_DOUBLE_EQ(parse_duration("--t", text, false), 1e-4);
  EXPECT_THROW(parse_duration("--t", "100", false), Error);
  EXPECT_THROW(parse_duration("--t", "-1s", true), Error);
}

Diagnosis diagnosis_of(double data, double wait, double network) {
  return diagnose({{.seconds = 10,
                    .data_seconds = data,
                    .compute_seconds = 10 - data - wait,
                    .codec_seconds = 0,
                    .wait_seconds = wait,
                    .network_seconds = network}});
}

TEST(Diagnosis, DoesNotBlameTheNetworkForSlowerWorkers) {
  EXPECT_EQ(diagnosis_of(0, 4, 0.1).bound(), "compute");
  EXPECT_THAT(diagnosis_of(0, 4, 0.1).to_text("none"),
              HasSubstr("at most 1% of the time (1.01x), so it is not worth"));
  EXPECT_EQ(diagnosis_of(5, 1, 1).bound(), "data");
  EXPECT_EQ(diagnosis_of(1, 8, 7.5).bound(), "network");
  EXPECT_DOUBLE_EQ(diagnosis_of(1, 8, 7.5).to_json()["most_speedup"], 4);
}

TEST(Diagnosis, CountsTheTimeBetweenEpochs) {
  const Diagnosis diagnosis = diagnose({{.seconds = 2,
                                         .data_seconds = 0,
                                         .compute_seconds = 2,
                                         .codec_seconds = 0,
                                         .wait_seconds = 0,
                                         .val_seconds = 1,
                                         .network_seconds = 0,
                                         .wall_seconds = 10}});
  EXPECT_EQ(diagnosis.bound(), "saving");
  EXPECT_THAT(diagnosis.to_text("1bit"),
              HasSubstr("20% went to compute, 0% to the codec, 10% to validation, 70% to saving"));
}

TEST(StepModel, LocalStepsShareOneRoundTripThatOnlyADelayHides) {
  StepCost cost{
      .buckets = {{.compute_seconds = 0.25, .rounds = {{1e6, 1e6}}}}, .servers = 1, .local_steps = 8};
  EXPECT_NEAR(predict_step(cost, {1e6, 0.5}), 0.25 + (2 + 2 * 0.5) / 8, 1e-4);
  cost.delay = 4;  // It hides one of those three seconds, in every other round.
  cost.overlapped_share = 0.5;
  EXPECT_NEAR(predict_step(cost, {1e6, 0.5}), 0.25 + (3 - 0.5) / 8, 1e-4);
}

}  // namespace
}  // namespace trainctl::testing
