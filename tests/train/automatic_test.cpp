#include "lib/distributed/kvstore/step_model.h"
#include "lib/training/config/choice.h"
#include "lib/training/config/recorded.h"
#include "lib/training/train/automatic_codec.h"
#include "tests/support/cli.h"
#include "tests/support/jobs.h"

namespace trainctl::testing {
namespace {

const Facts kLongEpochs{.data = DataSummary{"shapes", 128'000, 10, {"a", "b"}}};

std::string harshest_safe(const std::string& flags) {
  return as_flags(
      safe_settings(resolve(typed_options("--kv-store dist_allreduce " + flags), kLongEpochs)).back());
}

TEST(AutomaticCodec, TheHarshestSettingFollowsTheOptimizer) {
  const std::string signs = "--gc-type 1bit --gc-pull requantize";
  EXPECT_EQ(harshest_safe(""), signs);
  for (const char* flags : {"--optimizer adamw", "--optimizer muon", "--optimizer signum", "--clip-norm 1"})
    EXPECT_EQ(harshest_safe(flags), "--gc-type 8bit") << flags;
  EXPECT_EQ(harshest_safe("-n 1"), "--gc-type none");
}

TEST(AutomaticCodec, TakesTheGentlestWithinFivePercentOfTheFastest) {
  EXPECT_EQ(gentlest_near_fastest({1.04, 1, 1}), 0);
  EXPECT_EQ(gentlest_near_fastest({2, 1.06, 1.04, 1}), 2);
  EXPECT_EQ(gentlest_near_fastest({2, 1, 3}), 1);
}

TEST(AutomaticCodec, TheRecordKeepsTheFlagsThatWereGivenApartFromTheChoice) {
  const Settings given = typed_options("--kv-store dist_allreduce --gc-type auto --optimizer muon");
  const RunConfig asked = resolve(given, kLongEpochs);
  const RunConfig chosen = with_choice(given, kLongEpochs, {{"gc-type", {"1bit"}}});
  EXPECT_EQ(config_of(chosen), config_of(asked));
  const Json record{{"config", config_of(chosen)}, {"chosen", chosen_of(chosen)}};
  // Two defaults follow that codec.
  EXPECT_EQ(record["chosen"], Json({{"gc-feedback", 0.5}, {"gc-type", "1bit"}, {"mom", 0.75}}));
  EXPECT_EQ(chosen_of(with_choice(resumed(record, {}), kLongEpochs, chosen_in(record))), record["chosen"]);
  EXPECT_THAT(refusal_of([] {
                chosen_in({{"chosen", {{"gc-type", "plugin"}, {"gc-plugin", "a.py"}}}});
              }),
              HasSubstr("is no choice"));
}

TEST(AutomaticCodec, RefusesWhatItChoosesItselfOrCannotChooseFor) {
  for (const auto& row : std::vector<std::pair<std::string, std::string>>{
           {"--kv-store dist_sync --sync-every 4", "chooses --sync-every itself"},
           {"--kv-store dist_sync --gc-feedback 0.5", "chooses --gc-feedback itself"},
           {"--kv-store dist_async", "not for --kv-store dist_async"},
           {"--kv-store dist_sync --bandwidth 1mbit --project-from a", "Train on this link"}})
    EXPECT_THAT(refusal_of([&] { options_from("--gc-type auto " + row.first); }), HasSubstr(row.second));
}

TEST(AutomaticCodec, AResumeOnAnotherLinkGetsANotice) {
  const auto on = [](double bits) { return Json{{"hosts", {"a", "b"}}, {"link", {{"bits_per_s", bits}}}}; };
  EXPECT_EQ(changed_link(on(1e7), on(2e7)), std::nullopt);
  EXPECT_THAT(changed_link(on(1e9), on(1e7)).value_or(""),
              HasSubstr("1 Gbit/s and is now on links of 10 Mbit/s"));
  EXPECT_THAT(changed_link(on(1e7), {{"hosts", {"a", "a"}}}).value_or(""), HasSubstr("is now on one host"));
}

TEST_F(DistributedCli, AutoTrainsAsTheFlagsThatItPrintsAndAResumeKeepsThem) {
  const std::string flags = "--kv-store dist_allreduce --lr-step-epochs 9 ";
  EXPECT_EQ(train("here", flags + "--gc-type auto")["chosen"], nlohmann::json({{"gc-type", "none"}}));
  // At this rate the smallest messages win on any processor.
  const Outcome outcome = run(
      box,
      small(flags + "--gc-type auto --bandwidth 2mbit --num-epochs 1 --num-examples 16 --output-dir slow"));
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const std::string signs = "--gc-type 1bit --gc-pull requantize";
  EXPECT_THAT(outcome.err, HasSubstr("auto chose " + signs + ": on links of 2 Mbit/s"));
  ASSERT_EQ(run(box, "trainctl train --resume --output-dir slow --num-epochs 2").status, 0);
  train("typed", flags + signs + " --num-examples 16");
  EXPECT_TRUE(weights("slow") == weights("typed"));
  const auto result = read_json(box / "slow/result.json");
  EXPECT_EQ(result["config"]["gc-type"], "auto");
  EXPECT_EQ(result["chosen"], nlohmann::json({{"gc-type", "1bit"}, {"gc-pull", "requantize"}}));
}

TEST_F(DistributedCli, ASweepTrainsAutoOnEveryLinkAndGoesOn) {
  box.write("auto.json",
            R"({"base": {"network": "resnet8", "num-examples": 16, "num-val-examples": 8, "batch-size": 8,
    "num-epochs": 1, "kv-store": "dist_allreduce", "gpus": "none"}, "project-links": true,
    "grid": {"gc-type": ["none", "auto"], "bandwidth": ["10mbit", "1gbit"]}})");
  for (int time = 0; time < 2; ++time) {
    const Outcome outcome = run(box, "trainctl sweep auto.json --output-dir sweep");
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    EXPECT_THAT(outcome.out, HasSubstr("gc-type=auto"));
  }
  EXPECT_TRUE(fs::exists(box / "sweep/gc-type=auto_bandwidth=10mbit-seed0/model.safetensors"));
}

}  // namespace
}  // namespace trainctl::testing
