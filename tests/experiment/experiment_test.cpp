#include "lib/commands/experiment/experiment.h"

#include <gmock/gmock.h>

#include "lib/commands/experiment/preflight.h"
#include "tests/support/backends.h"
#include "tests/support/jobs.h"

namespace trainctl::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

class ExperimentFile : public ::testing::Test {
 protected:
  std::vector<std::string> runs_of(const std::string& text,
                                   const std::vector<std::string>& overrides = {}) const {
    std::vector<std::string> runs;
    for (const PlannedRun& run : read_experiment(box.write("lab/e.json", text), overrides).runs) {
      std::string& line = runs.emplace_back(run.folder + ':');
      for (const auto& [key, values] : run.settings) line += fmt::format(" {}={}", key, values.front());
    }
    return runs;
  }

  Sandbox box;
};

TEST_F(ExperimentFile, GridAndNamedRunsStandSideBySideForEachSeed) {
  const std::string text =
      R"({"base": {"batch-size": 8, "wd": 1e-4}, "grid": {"lr": [0.1, 0.2], "mom": [0]}, "seeds": [3, 4.0],
                               "runs": [{"name": "big", "global-batch-size": 64, "wd": null}]})";
  EXPECT_THAT(runs_of(text, {"seeds=3"}),
              ElementsAre("lr=0.1_mom=0-seed3: batch-size=8 lr=0.1 mom=0 seed=3 wd=0.0001",
                          "lr=0.2_mom=0-seed3: batch-size=8 lr=0.2 mom=0 seed=3 wd=0.0001",
                          "big-seed3: global-batch-size=64 seed=3"));
  EXPECT_THAT(runs_of(text, {"lr=5", "wd="}), ElementsAre("mom=0-seed3: batch-size=8 lr=5 mom=0 seed=3",
                                                          "big-seed3: global-batch-size=64 lr=5 seed=3",
                                                          "mom=0-seed4: batch-size=8 lr=5 mom=0 seed=4",
                                                          "big-seed4: global-batch-size=64 lr=5 seed=4"));
}

TEST_F(ExperimentFile, ACodecsFlagGoesOnlyToThatCodec) {
  const std::string text =
      R"({"base": {"gc-warmup-epochs": 1}, "grid": {"gc-type": ["none", "topk"], "gc-ratio": [0.01, 0.05]}})";
  EXPECT_THAT(runs_of(text),
              ElementsAre("gc-type=none-seed0: gc-type=none",
                          "gc-type=topk_gc-ratio=0.01-seed0: gc-ratio=0.01 gc-type=topk gc-warmup-epochs=1",
                          "gc-type=topk_gc-ratio=0.05-seed0: gc-ratio=0.05 gc-type=topk gc-warmup-epochs=1"));
  EXPECT_THAT(runs_of(text, {"gc-type=1bit"}), ElementsAre("e-seed0: gc-type=1bit"));
  EXPECT_THAT(runs_of(R"({"grid": {"gc-type": ["none", "2bit"], "gc-threshold": [0.5]}})").front(),
              HasSubstr("gc-type=none_gc-threshold=0.5-seed0"));
  EXPECT_EQ(runs_of(R"({"grid": {"gc-type": ["none", "2bit"], "gc-threshold": [0.5, 1]},
                        "compare": {"baseline": "gc-type=none gc-threshold=1"}})")
                .size(),
            3);
}

TEST_F(ExperimentFile, RunsAreCrossedOnRequestAndKeepTheirOwnFlags) {
  EXPECT_THAT(
      runs_of(
          R"({"grid": {"lr": [1, 2]}, "runs": [{"name": "a", "mom": 0}, {"name": "b", "lr": 3}], "cross-runs": true})"),
      ElementsAre("a_lr=1-seed0: lr=1 mom=0", "a_lr=2-seed0: lr=2 mom=0", "b-seed0: lr=3"));
}

TEST_F(ExperimentFile, SpellingsChangeNothingAndPathsAreRelativeToIt) {
  const auto clean = runs_of(
      R"({"base": {"num-epochs": 200, "no-shuffle": true, "data-dir": "d"}, "grid": {"lr-step-epochs": [[100, 150]]}})");
  EXPECT_THAT(clean, ElementsAre(HasSubstr("data-dir=" + box / "lab/d")));
  EXPECT_EQ(runs_of("\xEF\xBB\xBF// A comment.\r\n{\"Base\": {\"--Num_Epochs\": 200.0, /* another */ "
                    "\"no-shuffle\": \"1\",\r\n\r\n"
                    "\"data-dir\": \"d\"}, \"grid\": {\"lr-decay-epoch\": [\"100, 150\"]}}\r\n"),
            clean);
}

TEST_F(ExperimentFile, MistakesAreNamed) {
  const std::string ten = "[0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9]";
  for (
      const auto& row : std::vector<std::pair<std::string, std::string>>{
          {"{\r\n  \"base\": {\"lr\": 1,}\r\n}",
           "e.json, line 2, column 20: unexpected '}'; expected string literal. Drop the comma"},
          {"\xEF\xBB\xBF# why\n{}", "line 1, column 1: invalid literal. Start a comment with //"},
          {"", "line 1, column 1"},
          {"{\n\u00A0\u00A0\"base\": {}}", "line 2, column 1: invalid literal. Type a plain space"},
          {"```json\n{}\n```", "Remove Markdown's fence"},
          {R"({"base": {"no-shuffle": True}})", "Write true, false or null"},
          {"[]", "should hold an object"},
          {std::string(100000, '['), "nests deeper"},
          {R"({"base": {"lr": 1, "lr": 2}})", "\"lr\" stands twice"},
          {R"({"base": {"mom": 0, "momentum": 0}})", "\"momentum\" sets mom a second time"},
          {R"({"grid": {"gc-typ": ["1bit"]}})",
           "in grid: \"gc-typ\" is not a flag of `trainctl train`. Did you mean gc-type?"},
          {R"({"sedes": [1]})", "Did you mean seeds?"},
          {R"({"seeds": 3})", "a seed or a count"},
          {R"({"seeds": [1, 1]})", "the seed 1 stands twice"},
          {R"({"seeds": [1], "base": {"seed": 2}})", "both \"seed\" and \"seeds\""},
          {R"({"grid": {"lr": []}})", "has no values"},
          {R"({"grid": {"lr": [0.1, -1]}})", "in grid: --lr takes"},
          {R"({"runs": [{"lr": 1}]})", "in run 1 needs a \"name\""},
          {R"({"runs": [{"name": "a"}, {"name": "A"}]})", "would share the folder"},
          {R"({"base": {"output-dir": "x"}})", "is the sweep's to set"},
          {R"({"grid": {"mom": [0]}, "compare": {"baseline": "mom=0.8"}})", "fits none of the columns"},
          {R"({"grid": {"mom": [0, 0.9]}, "compare": {"best-over": "lr"}})",
           "in compare: --best-over lr: no run varies"},
          {R"({"grid": {"gc-type": ["none"], "lr": [1, 2]}, "runs": [{"name": "a", "gc-type": "1bit", "lr": 3}], "compare": {"baseline": "gc-type=none"}})",
           "has no column with lr=3"},
          {R"({"cross-runs": true})", "has no \"runs\""},
          {R"({"project-links": "yes"})", "takes true or false"},
          {R"({"compare": {"epochs": [0]}})", "in compare: epochs takes"},
          {fmt::format(
               R"({{"grid": {{"lr": {0}, "mom": {0}, "wd": {0}, "dropout": {0}, "label-smoothing": {0}}}}})",
               ten),
           "more than 10,000 runs"}})
    EXPECT_THAT(refusal_of([&] { runs_of(row.first); }), HasSubstr(row.second));
}

TEST(FolderNames, AreOneSafePartOfAPath) {
  EXPECT_THAT(folder_name_for("../../x"), ::testing::MatchesRegex(R"(_\._\.\._x-[0-9a-f]{8})"));
  EXPECT_THAT(folder_name_for("-rf $(x)\n"), ::testing::MatchesRegex("_rf___x__-[0-9a-f]{8}"));
  EXPECT_NE(folder_name_for("é"), folder_name_for("è"));
  EXPECT_LT(folder_name_for(std::string(999, 'a')).size(), 200);
}

TEST(ShippedExperiments, AreValidOnAnyData) {
  SKIP_WITHOUT("mpi");
  const Sandbox box;
  int files = 0;
  for (const auto& entry : fs::directory_iterator(in_checkout("experiments"))) {
    if (entry.path().extension() != ".json") continue;
    ++files;
    const Experiment experiment = read_experiment(
        entry.path(), {"dataset=shapes", "seeds=0", "batch-size=32", "bn-group=", "cpu-replicas=1"});
    EXPECT_GE(preflight(experiment, box.path(), hardware_of("reference_fused")).runs.size(), 2)
        << entry.path();
  }
  EXPECT_EQ(files, 25);
}

}  // namespace
}  // namespace trainctl::testing
