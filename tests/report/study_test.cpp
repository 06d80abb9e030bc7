#include <gmock/gmock.h>

#include <random>

#include "lib/commands/report/find_runs.h"
#include "lib/commands/report/latex.h"
#include "lib/commands/report/samples.h"
#include "lib/commands/report/timing.h"
#include "tests/report/results.h"

namespace trainctl::testing {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

class Study : public ::testing::Test {
 protected:
  Comparison compared(const CompareOptions& options = {}) const {
    return compare(find_runs({box / "runs"}).runs, options);
  }
  std::vector<std::string> pairs(const CompareOptions& options = {}) const {
    std::vector<std::string> all;
    const auto json = nlohmann::json::parse(as_json(compared(options)));
    for (const auto& column : json["columns"])
      all.push_back(column["name"].get<std::string>() + " > " + column["baseline"].get<std::string>());
    return all;
  }

  Sandbox box;
};

TEST_F(Study, EachConfigurationAtItsBestRateIsSetAgainstItsOwnLink) {
  write_study(box, {"none", "1bit"}, {0.01, 0.1, 1}, {10, 100});
  const Comparison comparison = compared({.best_over = "LR", .figures = {"accuracy", "speedup"}});
  EXPECT_THAT(as_markdown(comparison, {.in_rows = true}),
              HasSubstr("|                       |  lr |          accuracy |  speed-up |\n"
                        "| --------------------- | --: | ----------------: | --------: |\n"
                        "| **bandwidth=10mbit**  |     |                   |           |\n"
                        "| gc-type=none          | 0.1 | **90.05% ± 0.64** |     1.00x |\n"
                        "| gc-type=1bit          | 1.0 |     89.05% ± 0.64 | **1.01x** |\n"
                        "| **bandwidth=100mbit** |     |                   |           |\n"
                        "| gc-type=none          | 0.1 | **90.05% ± 0.64** |     1.00x |\n"
                        "| gc-type=1bit          | 1.0 |     89.05% ± 0.64 | **1.05x** |\n"));
  EXPECT_THAT(comparison.warnings, ElementsAre(::testing::EndsWith("may lie beyond: gc-type=1bit at 1.0")));
  EXPECT_THAT(comparison.methods, Contains(HasSubstr("chosen on the validation set")));
  EXPECT_THAT(refusal_of([&] { compared({.best_over = "momentum"}); }),
              HasSubstr("--best-over mom: no run varies"));
  EXPECT_THAT(refusal_of([&] { compared({.figures = {"acuracy"}}); }), HasSubstr("Did you mean accuracy?"));
}

TEST_F(Study, EachLinkGetsASentenceOnWhetherCompressionPaid) {
  const auto add = [&](const char* codec, const nlohmann::json& bandwidth, double seconds,
                       double on_the_network) {
    const std::string folder =
        fmt::format("runs/{}-{}", codec, bandwidth.is_null() ? "direct" : bandwidth.get<std::string>());
    write_result(
        box, folder, {0.5, 0.6, 0.7},
        nlohmann::json{{"config", {{"kv-store", "dist_sync"}, {"gc-type", codec}, {"bandwidth", bandwidth}}}}
            .dump(),
        seconds);
    auto result = read_json(box / (folder + "/result.json"));
    for (auto& epoch : result["epochs"]) epoch["network_s"] = on_the_network;
    box.write(folder + "/result.json", result.dump());
  };
  add("none", "10mbit", 40, 30);
  add("2bit", "10mbit", 16, 6);
  add("1bit", "10mbit", 10, 1);
  add("none", "1gbit", 10, 2);
  add("1bit", "1gbit", 12.5, 0);
  // This codec looks faster, but has no wait to save.
  add("none", nullptr, 10, 0.2);
  add("1bit", nullptr, 8, 0);
  EXPECT_THAT(compared().findings,
              ::testing::IsSupersetOf({"Compression paid at 10 Mbit/s: 75% of the uncompressed run's time "
                                       "went to the network, and gc-type=1bit was 4.00 times as fast.",
                                       "Compression did not pay at 1 Gbit/s: 20% of the uncompressed run's "
                                       "time went to the network, and gc-type=1bit was 0.80 times as fast.",
                                       "Compression did not pay without an emulated link: only 2% of the "
                                       "uncompressed run's time went to the network."}));
}

TEST_F(Study, ABaselineAgreesInEveryOtherFlagThatAppliesToBoth) {
  int index = 0;
  const auto add = [&](const std::string& config) {
    write_result(box, fmt::format("runs/{}", index++), {0.5}, R"({"config": {)" + config + "}}");
  };
  add(R"("lr": 1, "gc-threshold": "auto")");
  add(R"("lr": 2, "gc-threshold": "auto")");
  add(R"("lr": 2, "gc-type": "2bit", "gc-threshold": "0.5")");
  add(R"("lr": 2, "gc-type": "2bit", "gc-threshold": "auto")");
  const std::string none = " > gc-type=none";
  EXPECT_THAT(pairs({.baseline = "gc_type=None"}),
              ElementsAre(::testing::EndsWith(none + " lr=1"), ::testing::EndsWith(none + " lr=2"),
                          ::testing::EndsWith(none + " lr=2"), ::testing::EndsWith(none + " lr=2")));
  add(R"("lr": 3, "gc-type": "topk")");
  EXPECT_THAT(refusal_of([&] { compared({.baseline = "none"}); }),
              HasSubstr("has no column with lr=3 for \"gc-type=topk lr=3\""));
}

TEST_F(Study, ARateThatFailedBeforeItsRecordStillCountsAsTried) {
  Manifest manifest;
  for (const std::string rate : {"1", "2", "3"}) {
    manifest.runs.push_back({rate, "a lr=" + rate, rate == "3" ? "diverged" : ""});
    if (rate != "3")
      write_result(box, "runs/" + rate, {rate == "2" ? 0.9 : 0.5}, R"({"config": {"lr": )" + rate + "}}");
  }
  manifest.write(box / "runs");
  const Comparison comparison = compared({.best_over = "lr"});
  ASSERT_EQ(comparison.columns.size(), 1);
  EXPECT_EQ(comparison.columns[0].option("lr"), "2");
  EXPECT_THAT(comparison.warnings, ElementsAre(HasSubstr("failed: diverged")));
}

TEST_F(Study, TimesFromDifferentRealLinksAreNotPooledInSilence) {
  const auto add = [&](int seed, double bits) {
    const nlohmann::json changes{{"config", {{"seed", seed}}},
                                 {"system", {{"hosts", {"a", "b"}}, {"link", {{"bits_per_s", bits}}}}}};
    write_result(box, fmt::format("runs/{}", seed), {0.5}, changes.dump());
  };
  add(0, 95e6);
  add(1, 80e6);
  EXPECT_THAT(compared().warnings, IsEmpty());
  add(2, 9.5e6);
  EXPECT_THAT(compared().warnings, ElementsAre(HasSubstr("ran on 2 hosts at 9.5 Mbit/s")));
}

TEST_F(Study, EqualityHasAKeyOfItsOwnAndNeedsSeeds) {
  const auto summary_with = [&](int seed) {
    for (const char* codec : {"none", "2bit"}) {
      write_result(box, fmt::format("runs/{}{}", seed, codec), {0.9},
                   nlohmann::json{{"config", {{"gc-type", codec}, {"seed", seed}}}}.dump());
    }
    return nlohmann::json::parse(as_json(compared()))["columns"][0]["summary"];
  };
  EXPECT_TRUE(summary_with(0)["final_val_accuracy_equal_within_points"].is_null());
  const auto summary = summary_with(1);
  EXPECT_EQ(summary["final_val_accuracy_verdict"], "within noise");
  EXPECT_EQ(summary["final_val_accuracy_equal_within_points"], 0.6);  // 1.96 x sqrt(2 x 0.09 / 20,000)
}

TEST_F(Study, LatexKeepsItsFindingsOutOfTheBody) {
  write_study(box, {"none", "1bit"}, {0.1}, {10});
  const std::string latex = as_latex(compared(), {.caption = "50% of it"});
  EXPECT_THAT(latex, HasSubstr("\\caption{50\\% of it}"));
  EXPECT_THAT(latex, HasSubstr("\n% gc-type=1bit ends"));
  EXPECT_THAT(as_latex(compared()), ::testing::Not(HasSubstr("{table}")));
}

TEST(Intervals, AFewImagesAreNeverAVerdict) {
  for (const int seeds : {1, 2, 3, 100}) {
    for (const double images : {32, 10000}) {
      Samples all_right;
      Samples a_few_wrong;
      for (int seed = 0; seed < seeds; ++seed) {
        all_right.add(std::to_string(seed), {1, images});
        a_few_wrong.add(std::to_string(seed), {1 - 4 / images, images});
      }
      EXPECT_TRUE(a_few_wrong.minus(all_right).is_noise()) << seeds << " seeds of " << images;
    }
  }
}

/// Runs whose true mean is known: a seed's luck, which configurations share in part, and the validation
/// set's.
class Simulation {
 public:
  static constexpr int kTrials = 2000;
  static constexpr int kImages = 10000;

  std::vector<Samples> accuracies(const std::vector<double>& truths, int seeds, double spread) {
    std::vector<Samples> all(truths.size());
    for (int seed = 0; seed < seeds; ++seed) {
      const double shared = spread * normal_(random_);
      for (size_t i = 0; i < all.size(); ++i) {
        const double p = truths[i] + shared + spread * normal_(random_);
        all[i].add(std::to_string(seed), {p + std::sqrt(p * (1 - p) / kImages) * normal_(random_), kImages});
      }
    }
    return all;
  }

  Timing timing(double seconds, int seeds) {
    Column column;
    for (int seed = 0; seed < seeds; ++seed)
      column.runs.push_back(
          {.status = "finished", .epochs = {{.wall_seconds = seconds * std::exp(0.1 * normal_(random_))}}});
    return Timing(column);
  }

  static double share(const std::function<bool()>& happens) {
    int count = 0;
    for (int trial = 0; trial < kTrials; ++trial) count += happens() ? 1 : 0;
    return static_cast<double>(count) / kTrials;
  }

 private:
  std::mt19937 random_{7};
  std::normal_distribution<> normal_;
};

TEST(Intervals, CoverTheTruthAndStillFindThreePoints) {
  Simulation world;
  for (const double spread : {0.0, 0.007}) {
    for (const int seeds : {2, 3, 5}) {
      SCOPED_TRACE(fmt::format("{} seeds, spread {}", seeds, spread));
      EXPECT_GE(Simulation::share([&] {
                  const Inference own = world.accuracies({0.75}, seeds, spread)[0].infer();
                  return std::abs(own.value - 0.75) <= own.margin;
                }),
                0.93);
      EXPECT_GE(Simulation::share([&] {
                  const auto both = world.accuracies({0.75, 0.77}, seeds, spread);
                  const Inference difference = both[1].minus(both[0]);
                  return std::abs(difference.value - 0.02) <= difference.margin;
                }),
                0.93);
      EXPECT_GE(Simulation::share([&] {
                  const Ratio ratio = world.timing(5, seeds).speedup_over(world.timing(10, seeds), 1);
                  return ratio.low <= 2 && ratio.high >= 2;
                }),
                0.93);
      EXPECT_LE(Simulation::share([&] {
                  const auto ten = world.accuracies(std::vector(10, 0.75), seeds, spread);
                  return std::any_of(ten.begin() + 1, ten.end(),
                                     [&](const Samples& one) { return !one.minus(ten[0], 9).is_noise(); });
                }),
                0.07);
    }
    EXPECT_GE(Simulation::share([&] {
                const auto both = world.accuracies({0.75, 0.78}, 5, spread);
                return !both[1].minus(both[0]).is_noise();
              }),
              0.8);
  }
}

TEST(Intervals, FindThreePointsAmongTenConfigurations) {
  Simulation world;
  EXPECT_GE(Simulation::share([&] {
              const auto both = world.accuracies({0.75, 0.78}, 5, 0.003);
              return !both[1].minus(both[0], 9).is_noise();
            }),
            0.8);
}

TEST_F(Study, TheTableCountsEachComparisonOnce) {
  write_study(box, {"none", "a", "b", "c", "d", "e"}, {0.1}, {10, 100});
  // Five comparisons take z from 1.960 to 2.576: that times sqrt((0.9005 x 0.0995 + 0.8905 x 0.1095) /
  // 20,000).
  EXPECT_NEAR(compared().sections.back().find("difference")->cells[2].margin, 0.788, 0.001);
}

}  // namespace
}  // namespace trainctl::testing
