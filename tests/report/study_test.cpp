#include <gmock/gmock.h>

#include <random>

#include "lib/base/text/csv.h"
#include "lib/commands/report/by_epoch.h"
#include "lib/commands/report/find_runs.h"
#include "lib/commands/report/html.h"
#include "lib/commands/report/latex.h"
#include "lib/commands/report/plots.h"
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
              HasSubstr("|                       |  lr |      accuracy |  speed-up |\n"
                        "| --------------------- | --: | ------------: | --------: |\n"
                        "| **bandwidth=10mbit**  |     |               |           |\n"
                        "| gc-type=none          | 0.1 | 90.05% ± 0.64 |     1.00x |\n"
                        "| gc-type=1bit          | 1.0 | 89.05% ± 0.64 | **1.01x** |\n"
                        "| **bandwidth=100mbit** |     |               |           |\n"
                        "| gc-type=none          | 0.1 | 90.05% ± 0.64 |     1.00x |\n"
                        "| gc-type=1bit          | 1.0 | 89.05% ± 0.64 | **1.05x** |\n"));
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
  const Comparison comparison = compared({.labels = {"gc-type=1bit=signs", "none=floats"}});
  EXPECT_THAT(comparison.answer,
              ::testing::UnorderedElementsAre(
                  ::testing::StartsWith("Compression paid at 10 Mbit/s: 75% of the uncompressed run's time "
                                        "went to the network, and signs was 4.00 times as fast."),
                  ::testing::StartsWith("Compression did not pay at 1 Gbit/s: 20% of the uncompressed run's "
                                        "time went to the network, and signs was 0.80 times as fast."),
                  ::testing::StartsWith("Compression did not pay here: all ranks shared one host, so only 2% "
                                        "of the uncompressed run's time went to the network."),
                  HasSubstr("Next, `trainctl explain")));
  EXPECT_THAT(
      comparison.answer[0],
      ::testing::ContainsRegex("signs ends 0.00 ± .* points above floats, which is inconclusive: about"));
  EXPECT_TRUE(as_text(comparison).starts_with(comparison.answer[0]));
}

TEST_F(Study, TwoSpellingsOfANetworksPathAreOneNetwork) {
  for (const auto& [codec, network] :
       {std::pair{"none", fs::absolute("net.py:Net").string()}, {"1bit", "net.py:Net"}})
    write_result(
        box, fmt::format("runs/{}", codec), {0.5},
        nlohmann::json{{"network_fingerprint", "1"}, {"config", {{"gc-type", codec}, {"network", network}}}}
            .dump());
  EXPECT_THAT(compared({}).variables, ::testing::ElementsAre("gc-type"));
}

TEST_F(Study, OnlyAFigureThatIsClearOfAllOthersIsBold) {
  const auto bold_rows = [&](double of_1bit, double of_2bit) {
    for (const auto& [codec, accuracy] : {std::pair{"none", 0.8}, {"1bit", of_1bit}, {"2bit", of_2bit}})
      write_result(box, fmt::format("runs/{}", codec), {accuracy},
                   nlohmann::json{{"config", {{"gc-type", codec}}}}.dump());
    return as_markdown(compared({.figures = {"accuracy"}}), {.in_rows = true});
  };
  EXPECT_THAT(bold_rows(0.9, 0.895), ::testing::Not(HasSubstr("**")));
  EXPECT_THAT(bold_rows(0.9, 0.85), HasSubstr("**90.00%"));
}

TEST_F(Study, LabelsStayTextInEveryFormAndMustNameSomething) {
  write_study(box, {"none", "1bit"}, {0.1}, {10, 100});
  const Comparison comparison = compared({.labels = {"1bit==<b>$_&", "bandwidth=10mbit=slow"}});
  EXPECT_THAT(as_latex(comparison, {.is_narrow = true}),
              ::testing::ContainsRegex(R"(slow.*=[^<]*b[^>]*\\\$.*\\&)"));
  EXPECT_THAT(as_csv(comparison), HasSubstr(",'=<b>$_& slow,"));
  const std::string page = as_html(comparison);
  EXPECT_THAT(page,
              ::testing::AllOf(HasSubstr(">=&#60;b&#62;$_&#38;</th>"), ::testing::Not(HasSubstr("=<b>")),
                               ::testing::Not(HasSubstr("gc-type=1bit"))));
  for (const Plot& plot : plots_of(comparison, Facets(comparison))) {
    EXPECT_THAT(plot.svg(), ::testing::AllOf(HasSubstr("=&#60;b&#62;$_&#38;"),
                                             ::testing::Not(HasSubstr(">" + plot.title + "<"))))
        << plot.name;
  }
  for (const std::string label : {"3bit=x", "1bit", "1bit=", "=x"})
    EXPECT_THAT(refusal_of([&] { compared({.labels = {label}}); }), HasSubstr("--label \"" + label + "\""));
  EXPECT_THAT(refusal_of([&] { compared({.labels = {"1bit=x", "none=x"}}); }), HasSubstr("calls both"));
}

TEST_F(Study, PlotsByEpochGetAPanelForEachLinkWhereLinksLearnOtherwise) {
  const auto panels_with = [&](double on_the_slow_link) {
    for (const char* codec : {"none", "auto"}) {
      for (const std::string link : {"10mbit", "1gbit"}) {
        const nlohmann::json config{{"kv-store", "dist_sync"}, {"gc-type", codec}, {"bandwidth", link}};
        const bool differs = link == "10mbit" && codec == std::string("auto");
        write_result(box, fmt::format("runs/{}{}", codec, link), {0.5, differs ? on_the_slow_link : 0.9},
                     nlohmann::json{{"config", config}}.dump());
      }
    }
    return Facets(compared()).on_any_link().size();
  };
  EXPECT_EQ(panels_with(0.9), 1);
  EXPECT_EQ(panels_with(0.8), 2);
}

TEST_F(Study, ByEpochHasARowForEachRunAndEpoch) {
  write_study(box, {"none", "1bit"}, {0.1, 1}, {10});
  const Csv csv = parse_csv(csv_by_epoch(make_columns(find_runs({box / "runs"}).runs).columns, {}));
  ASSERT_EQ(csv.rows.size(), 1 + 2 * 2 * 2 * 2);
  std::map<std::string, std::string> last;
  for (size_t i = 0; i < csv.rows[0].size(); ++i)
    ASSERT_TRUE(last.emplace(csv.rows[0][i], csv.rows.back().at(i)).second);
  EXPECT_THAT(last, ::testing::IsSupersetOf(std::map<std::string, std::string>{{"gc-type", "1bit"},
                                                                               {"lr", "1.0"},
                                                                               {"seed", "1"},
                                                                               {"epoch", "2"},
                                                                               {"val_accuracy", "0.891"},
                                                                               {"elapsed_s", "218.02"},
                                                                               {"total_bytes", "25802"},
                                                                               {"wall_s", ""}}));
  EXPECT_FALSE(last.contains("bandwidth"));
}

TEST_F(Study, ThePageShowsTheJobWithoutItsPaths) {
  write_result(box, "runs/a", {0.5}, R"({"typed": ["network", "data-dir", "output-dir"],
    "config": {"data-dir": "/home/me/my <photos>/", "output-dir": "/home/me/a"}})");
  EXPECT_THAT(
      as_html(compared()),
      ::testing::AllOf(
          ::testing::ContainsRegex(
              "<pre>trainctl train --network=resnet20 --data-dir=[^ ]+my &#60;photos&#62;[^ ]+</pre>"),
          ::testing::Not(HasSubstr("/home/me"))));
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
