#include <gmock/gmock.h>

#include <regex>

#include "lib/base/os/locked_folder.h"
#include "lib/commands/report/chart.h"
#include "lib/commands/report/find_runs.h"
#include "lib/commands/report/latex.h"
#include "lib/commands/report/mxnet_log.h"
#include "lib/commands/report/samples.h"
#include "tests/report/results.h"

namespace trainctl::testing {
namespace {

using ::testing::ContainsRegex;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

class Compare : public ::testing::Test {
 protected:
  Comparison compared(const CompareOptions& options = {}) const {
    return compare(find_runs({box.path()}).runs, options);
  }
  nlohmann::json columns(const CompareOptions& options = {}) const {
    return nlohmann::json::parse(as_json(compared(options)))["columns"];
  }
  std::vector<std::string> names() const {
    std::vector<std::string> all;
    for (const Column& column : compared().columns) all.push_back(column.name);
    return all;
  }

  Sandbox box;
};

TEST(Statistics, AMedianIsTheMiddleValueOrTheMeanOfTwo) {
  EXPECT_EQ(median_of({9, 1, 2}), 2);
  EXPECT_EQ(median_of({9, 1, 4, 2}), 3);
}

TEST_F(Compare, OneSeedsIntervalCoversItsSwingsOrGivesNoVerdict) {
  const auto write_run = [&](const std::string& name, double swing) {
    std::vector<double> accuracies;
    for (int epoch = 1; epoch <= 23; ++epoch)
      accuracies.push_back(epoch > 15 ? 0.8 + swing : 0.7 + (epoch % 2 == 1 ? swing : -swing));
    write_result(box, name, accuracies,
                 fmt::format(R"({{"config": {{"gc-type": "{}", "lr-schedule": "step"}}}})", name));
    auto result = read_json(box / (name + "/result.json"));
    for (int epoch = 0; epoch < 23; ++epoch) result["epochs"][epoch]["lr"] = epoch < 15 ? 0.1 : 0.01;
    box.write(name + "/result.json", result.dump());
  };
  write_run("none", -0.02);
  write_run("2bit", 0.02);
  // The gap is 4 points at all three. Only after the drop is it more than the swings.
  const std::string table = as_text(compared({.epochs = {1, 15, 16}}), {});
  EXPECT_THAT(
      table,
      ContainsRegex("verdict +inconclusive .*verdict +inconclusive .*verdict +better .*verdict +better "));
  EXPECT_THAT(as_csv(compared({.epochs = {1, 15}})),
              ContainsRegex("verdict,needs seeds,.*verdict,within noise,"));
}

TEST_F(Compare, CountsEverythingUnlessARunHasOnlyItsSteps) {
  const auto write_run = [&](const std::string& name, double step_seconds, bool has_totals) {
    write_result(box, name, {0.5, 0.9}, fmt::format(R"({{"config": {{"gc-type": "{}"}}}})", name));
    auto result = read_json(box / (name + "/result.json"));
    if (has_totals) result.update({{"startup_s", 3}, {"startup_bytes", 500}});
    for (auto& epoch : result["epochs"]) {
      epoch.update({{"steps", 10}, {"time_s", step_seconds}, {"push_bytes", 600}, {"pull_bytes", 400}});
      if (has_totals) epoch.update({{"wall_s", step_seconds + 4}, {"other_bytes", 2000}});
    }
    box.write(name + "/result.json", result.dump());
  };
  const auto figures = [&] {
    const nlohmann::json summary = columns({{}, "", "0.9"}).front()["summary"];
    return std::vector<double>{summary["speedup"], summary["time_to_target_s"], summary["bytes_per_step"],
                               summary["bytes_to_target"]};
  };
  write_run("none", 8, true);
  write_run("1bit", 2, true);
  EXPECT_THAT(figures(), ElementsAre(12 / 6, 3 + 2 * 6, 3000 / 10, 500 + 2 * 3000));
  EXPECT_THAT(compared().warnings, IsEmpty());
  write_run("none", 8, false);
  EXPECT_THAT(figures(), ElementsAre(8 / 2, 2 * 2, 1000 / 10, 2 * 1000));
  EXPECT_THAT(compared().warnings, ElementsAre(HasSubstr("none records only its steps")));
}

TEST_F(Compare, GivesBytesToATargetAndTheErrorOfThoseWithACodec) {
  write_result(box, "none", {0.5, 0.9, 0.95});
  EXPECT_THAT(as_csv(compared()), ::testing::Not(HasSubstr("gc_error")));
  write_result(box, "coded", {0.5, 0.6}, R"({"config": {"gc-type": "1bit"}})");
  auto coded = read_json(box / "coded/result.json");
  coded["epochs"][0]["gc_error"] = 0.25;
  coded["epochs"][1]["gc_error"] = 0.5;
  box.write("coded/result.json", coded.dump());
  const std::string csv = as_csv(compared({{}, "", "0.9"}));
  EXPECT_THAT(csv, HasSubstr("\nbytes_to_target,,6000\n"));
  EXPECT_THAT(csv, HasSubstr("\ngc_error,0.375000,\n"));
}

TEST_F(Compare, WarnsOfAPluginThatChangedBetweenRuns) {
  write_result(box, "a", {0.5}, R"({"config": {"gc-plugin": "x.py"}, "plugin_sha256": "aa"})");
  write_result(box, "b", {0.5}, R"({"config": {"gc-plugin": "y.py"}, "plugin_sha256": "bb"})");
  EXPECT_THAT(compared().warnings, IsEmpty());
  write_result(box, "c", {0.5}, R"({"config": {"gc-plugin": "x.py", "seed": 1}, "plugin_sha256": "cc"})");
  EXPECT_THAT(compared().warnings, ElementsAre(HasSubstr("the text of a plugin")));
}

TEST(Statistics, MatchSciPy) {
  for (const auto& row : read_json(fixture("scipy-statistics.json"))) {
    Samples a;
    Samples b;
    Samples b_with_other_seeds;
    Samples first;
    first.add("0", {row["a"][0], 10000});
    for (size_t i = 0; i < row["a"].size(); ++i) a.add(std::to_string(i), {row["a"][i]});
    for (size_t i = row["b"].size(); i-- > 0;) {
      b.add(std::to_string(i), {row["b"][i]});
      b_with_other_seeds.add(std::to_string(100 + i), {row["b"][i]});
    }
    for (const auto& [key, ours] : {std::pair{"mean", a.infer()},
                                    {"paired", a.minus(b)},
                                    {"welch", a.minus(b_with_other_seeds)},
                                    {"first_of_10000", first.infer()}}) {
      EXPECT_NEAR(ours.value - ours.margin, row[key][0], 1e-10) << key;
      EXPECT_NEAR(ours.value + ours.margin, row[key][1], 1e-10) << key;
    }
  }
}

TEST_F(Compare, OneSeedGivesTheSamplingErrorAndAnEpochNotReachedIsMissing) {
  write_result(box, "a", {0.5, 0.9}, R"({"config": {"gc-type": "1bit"}, "status": "running"})", 4);
  const LockedFolder in_use(box / "a", "");
  write_result(box, "b", {0.5, 0.95, 0.9});
  EXPECT_EQ(
      as_text(compared({{1, 3}, "", "92%"})),
      "                             gc-type=1bit  gc-type=none\n"
      "epoch 1 time                       4.00 s       10.00 s\n"
      "epoch 1 validation accuracy        50.00%        50.00%\n"
      "95% interval                       ± 0.98        ± 0.98\n"
      "points from baseline         +0.00 ± 1.39             -\n"
      "verdict                      inconclusive      baseline\n\n"
      "                             gc-type=1bit  gc-type=none\n"
      "epoch 3 time                            -       10.00 s\n"
      "epoch 3 validation accuracy             -        90.00%\n"
      "95% interval                            -        ± 0.59\n"
      "points from baseline                    -             -\n"
      "verdict                                 -      baseline\n\n"
      "                             gc-type=1bit  gc-type=none\n"
      "epochs                        2 (running)             3\n"
      "training time                      8.00 s       30.00 s\n"
      "time an epoch                      4.00 s       10.00 s\n"
      "median epoch time                  4.00 s       10.00 s\n"
      "speed-up                            2.50x         1.00x\n"
      "time to 92%                   not reached       20.00 s\n"
      "bytes to 92%                  not reached        6.0 kB\n"
      "bytes a step                       1.2 kB        1.5 kB\n"
      "best validation accuracy           90.00%        95.00%\n"
      "final validation accuracy          90.00%        90.00%\n"
      "95% interval                       ± 0.59        ± 0.59\n"
      "points from baseline                    -             -\n"
      "verdict                                 -      baseline\n\n"
      "With one seed, the interval covers the validation set's sampling error and, from the fourth epoch on, "
      "the accuracy's swings between epochs. Another seed may differ by more.\n"
      "Between single seeds, a difference's interval combines their two intervals.\n");
  EXPECT_TRUE(columns({{3}})[0]["at_epochs"][0]["val_accuracy_percent"].is_null());
  EXPECT_THAT(as_csv(compared({{3}})), HasSubstr("\nepoch_3_val_accuracy_percent,,90.00\n"));
}

TEST_F(Compare, PairingBySeedFindsASmallSteadyLoss) {
  for (const int seed : {0, 1, 2}) {
    const auto config = [&](const char* codec) {
      return fmt::format(R"({{"config": {{"gc-type": "{}", "seed": {}}}}})", codec, seed);
    };
    const double luck = 0.8 + 0.05 * seed;
    write_result(box, fmt::format("a{}", seed), {luck}, config("none"));
    write_result(box, fmt::format("b{}", 2 - seed), {luck - 0.010 + 0.001 * (seed - 1)}, config("1bit"));
    write_result(box, fmt::format("c{}", seed), {luck - 0.010 + 0.020 * (seed - 1)}, config("2bit"));
  }
  write_result(box, "c3", {},
               R"({"config": {"gc-type": "2bit", "seed": 3}, "status": "failed", "error": "no luck"})");
  const auto steady = columns()[1]["summary"];
  EXPECT_EQ(steady["final_val_accuracy_percent"], 84.0);
  EXPECT_EQ(steady["final_val_accuracy_difference_points"], -1.0);
  // The validation set's floor, for two comparisons: 2.241 x sqrt((0.85 x 0.15 + 0.84 x 0.16) / 30,000).
  EXPECT_EQ(steady["final_val_accuracy_difference_margin_points"], 0.66);
  EXPECT_EQ(steady["final_val_accuracy_verdict"], "worse");
  EXPECT_EQ(columns()[2]["summary"]["seeds"], 3);
  EXPECT_THAT(
      compared().findings[1],
      HasSubstr(
          "gc-type=2bit ends 1.00 ± 7.17 points below gc-type=none, which is inconclusive: about 24 seeds"));
  // The differences have a deviation of 2 points, and t(0.9875, 23) x 2 / sqrt(24) is the first margin
  // under 1.
  EXPECT_THAT(compared().warnings, ElementsAre(HasSubstr("c3 failed: no luck")));
  for (const std::string& baseline : {std::string("1bit"), std::string("gc-type=1bit"), box / "b1"})
    EXPECT_EQ(compared({{}, baseline}).baselines.of_column[0], 1);
  EXPECT_THAT(refusal_of([&] { compared({{}, "3bit"}); }), HasSubstr("\"gc-type=2bit\""));
}

TEST_F(Compare, UnequalSeedsAreNotHidden) {
  const auto add = [&](const std::string& codec, int seed, double accuracy) {
    write_result(box, fmt::format("{}{}", codec, seed), {accuracy},
                 nlohmann::json{{"config", {{"gc-type", codec}, {"seed", seed}}}}.dump());
  };
  for (const int seed : {0, 1, 2}) add("none", seed, 0.88 + 0.02 * seed);
  add("topk", 0, 0.88);
  // The prediction interval: 4.303 x 2 x sqrt(1 + 1/3).
  EXPECT_THAT(as_text(compared()), HasSubstr("-2.00 ± 9.94\n"));
  add("topk", 1, 0.90);
  EXPECT_THAT(as_text(compared()), HasSubstr("+0.00 ± 0.55 (on 2 shared seeds)\n"));
  EXPECT_THAT(as_csv(compared({{}, "", "0.9"})), HasSubstr("\ntime_to_target_runs,2,1\n"));
}

TEST_F(Compare, AnOptionThatDiffersUnexpectedlyIsNamed) {
  write_result(box, "a", {0.5}, R"({"config": {"lr-step-epochs": [100, 150]}})");
  write_result(box, "b", {0.5}, R"({"config": {"gc-type": "1bit", "lr-step-epochs": [10]}})");
  EXPECT_THAT(names(), ElementsAre("gc-type=none lr-step-epochs=100,150", "gc-type=1bit lr-step-epochs=10"));
}

TEST_F(Compare, ColumnsAreNamedByWhatTellsThemApart) {
  write_result(box, "a", {0.5}, R"({"config": {"gc-pull": "compact"}})");
  write_result(box, "b", {0.5}, R"({"config": {"gc-type": "1bit", "gc-pull": "compact"}})");
  write_result(box, "c", {0.5}, R"({"config": {"gc-type": "1bit", "gc-pull": "full"}})");
  write_result(box, "d", {0.5}, R"({"config": {"gc-type": "topk", "gc-ratio": 0.01}})");
  EXPECT_THAT(names(), ElementsAre("gc-type=none", "gc-type=1bit gc-pull=compact",
                                   "gc-type=1bit gc-pull=full", "gc-type=topk"));
  EXPECT_THAT(compared().warnings, IsEmpty());
  write_result(box, "e", {0.6}, R"({"config": {"gc-type": "topk", "gc-ratio": 0.01}})");
  EXPECT_EQ(names().back(), box / "e");
}

TEST_F(Compare, WarnsOfDifferencesThatAreNotTheSubject) {
  write_result(box, "a", {0.5},
               R"({"config": {"num-workers": 1, "batch-size": 128, "global-batch-size": 128}})");
  const auto warnings_beside = [&](const std::string& changes) {
    write_result(box, "b", {0.5}, changes);
    return compared().warnings;
  };
  EXPECT_THAT(
      warnings_beside(
          R"({"config": {"num-workers": 2, "batch-size": 128, "global-batch-size": 256}, "global_batch_size": 256})"),
      ElementsAre("the runs also differ in global batch: num-workers=1 has 128; num-workers=2 has 256"));
  EXPECT_THAT(
      warnings_beside(
          R"({"config": {"num-workers": 1, "batch-size": 256, "global-batch-size": 256}, "global_batch_size": 256})"),
      IsEmpty());
  EXPECT_THAT(
      warnings_beside(
          R"({"config": {"lr": 1}, "dataset": {"fingerprint": "g"}, "system": {"devices": ["Another"]}})"),
      ElementsAre(HasSubstr("differ in data"), HasSubstr("differ in hardware")));
}

TEST_F(Compare, ACodecIsNotCreditedWithAFasterMachine) {
  write_result(box, "a", {0.5}, "{}", 10, 8);
  const auto warnings_beside = [&](const std::string& config, double compute_seconds) {
    write_result(box, "b", {0.5}, R"({"config": )" + config + "}", compute_seconds + 1, compute_seconds);
    return compared().warnings;
  };
  EXPECT_THAT(warnings_beside(R"({"gc-type": "1bit"})", 4),
              ElementsAre(ContainsRegex("took 8.* for gc-type=none but 4.* for gc-type=1bit")));
  EXPECT_THAT(warnings_beside(R"({"gc-type": "1bit"})", 7), IsEmpty());
  EXPECT_THAT(warnings_beside(R"({"network": "resnet8"})", 4), IsEmpty());
  EXPECT_THAT(warnings_beside(R"({"gc-type": "1bit", "network": "resnet8"})", 4), IsEmpty());
}

TEST_F(Compare, NamesStayText) {
  write_result(box, "a", {0.5});
  box.write("=cmd|'x'!A1,\"50%\"_{$}\\.log", "Epoch[0] Validation-accuracy=0.5\n");
  EXPECT_THAT(as_csv(compared()), HasSubstr("figure,\"'=cmd|'x'!A1,\"\"50%\"\"_{$}\\.log\","));
  EXPECT_THAT(as_markdown(compared()), HasSubstr(R"(=cmd\|'x'!A1,"50%"\_{\$}\\.log)"));
  const std::string unbroken =
      std::regex_replace(as_latex(compared()), std::regex(R"(\\allowbreak\{\})"), "");
  EXPECT_THAT(unbroken, HasSubstr(R"(=cmd\textbar{}'x'!A1,"50\%"\_\{\$\}\textbackslash{}.log)"));
}

TEST_F(Compare, GlobsAndLitterAreHandled) {
  write_result(box, "runs/a", {0.5});
  write_result(box, "runs/b", {0.5}, R"({"config": {"lr": 1}})");
  box.write("runs/notes.txt", "an idea");
  box.write("runs/.DS_Store", std::string(9, '\0'));
  const FoundRuns found = find_runs({box / "runs/*", box / "runs/a/result.json"});
  EXPECT_EQ(found.runs.size(), 2);
  EXPECT_THAT(found.skipped, ElementsAre(box / "runs/notes.txt"));
  EXPECT_THAT(refusal_of([&] { find_runs({box / "runs/notes.txt"}); }), HasSubstr("holds no result.json"));
}

TEST(Chart, AWideLabelIsCutToFitTheImage) {
  constexpr int kPixelsEach = 12;  // A Chinese character is as wide as the font is high.
  std::string label;
  for (int i = 0; i < 40; ++i) label += "鸟";
  Chart chart("title");
  chart.add_text(0, 0, label);
  const std::string svg = chart.svg();
  ASSERT_THAT(svg, HasSubstr("鸟…<"));
  const size_t kept = (svg.find("…") - svg.find("鸟")) / std::string_view("鸟").size();
  EXPECT_LT(kept * kPixelsEach, Chart::kWidth);
  EXPECT_GT(kept * kPixelsEach, Chart::kWidth * 0.7);
}

TEST(MxnetLog, AveragesWorkersAndCountsEpochsFromZero) {
  const auto epochs = parse_mxnet_log(
      "INFO:root:start with arguments Namespace(gc_type='2bit')\n"
      "INFO:root:Epoch[1] Batch [20]\tSpeed: 900.1 samples/sec\tTrain-accuracy=0.99\n"
      "2018-01-01 10:00:00,123 Node[0] Epoch[1] Train-accuracy=0.25\n"
      "[1,1]<stderr>:Node[1] Epoch[1] Train-accuracy=0.75Node[0] Epoch[1] Time cost=19.5\n"
      "Node[1] Epoch[1] Time cost=18.5\n"
      "INFO:root:Epoch[1] Validation-top_k_accuracy_5=0.9\n"
      "INFO:root:Epoch[1] Validation-accuracy=0.4\n"
      "INFO:root:Epoch[2] Train-accuracy=nan\n"
      "INFO:root:Epoch[2] Time cost=",
      "log");
  ASSERT_EQ(epochs.size(), 2);
  EXPECT_TRUE(std::isnan(epochs[0].val_accuracy));
  EXPECT_EQ(epochs[1].train_accuracy, 0.5);
  EXPECT_EQ(epochs[1].seconds, 19);
  EXPECT_EQ(epochs[1].val_accuracy, 0.4);
}

TEST(MxnetLog, RefusesWhatIsAmbiguousByItsLine) {
  for (const char* line : {"Epoch[0] Validation-accuracy=91.2", "Epoch[0] Time cost=19,5",
                           "Node[0] Epoch[0] Time cost=3", "Epoch[999999999] Time cost=3"}) {
    EXPECT_THAT(
        refusal_of([&] { parse_mxnet_log(std::string("Node[0] Epoch[0] Time cost=1\n") + line, "log"); }),
        HasSubstr("log, line 2"));
  }
}

TEST(MxnetLog, ReadsGluonCvsCifarScriptAsWindowsSavesIt) {
  const Sandbox box;
  const FoundRuns found = find_runs(
      {box.write("gluon.log",
                 "\xEF\xBB\xBF[Epoch 0] train=0.31 val=0.45 loss=1.8 time: 19.2\r\n"
                 "2019-03-01 10:00:00,123 INFO:root:[Epoch 1] train=0.5 val=0.625 loss=nan time: 18")});
  const auto& epochs = found.runs.at(0).epochs;
  ASSERT_EQ(epochs.size(), 2);
  EXPECT_EQ(epochs[0].train_accuracy, 0.31);
  EXPECT_EQ(epochs[0].val_accuracy, 0.45);
  EXPECT_EQ(epochs[0].train_loss, 1.8);
  EXPECT_EQ(epochs[0].seconds, 19.2);
  EXPECT_TRUE(std::isnan(epochs[1].train_loss));
  EXPECT_EQ(epochs[1].seconds, 18);
}

TEST(MxnetLog, ReadsGluonCvsImageNetScripts) {
  const auto epochs = parse_mxnet_log(
      "Epoch[0] Batch [49]\tSpeed: 1200.5 samples/sec\taccuracy=0.900000\tlr=0.100000\n"
      "[Epoch 0 Batch 99] Training: accuracy=0.900000\n"
      "[Epoch 0] training: accuracy=0.125000\n"
      "[Epoch 0] speed: 1210 samples/sec\ttime cost: 1100.500000\n"
      "[Epoch 0] validation: err-top1=0.750000 err-top5=0.500000\n"
      "[Epoch 1] training: err-top1=0.625000 err-top5=0.250000 loss=2.500000\n"
      "[Epoch 1] time cost: 1000.000000\n"
      "[Epoch 1] Validation: accuracy=0.500000, top_k_accuracy_5=0.900000\n",
      "log");
  ASSERT_EQ(epochs.size(), 2);
  EXPECT_EQ(epochs[0].train_accuracy, 0.125);
  EXPECT_EQ(epochs[0].seconds, 1100.5);
  EXPECT_EQ(epochs[0].val_accuracy, 0.25);
  EXPECT_EQ(epochs[1].train_accuracy, 0.375);
  EXPECT_EQ(epochs[1].train_loss, 2.5);
  EXPECT_EQ(epochs[1].seconds, 1000);
  EXPECT_EQ(epochs[1].val_accuracy, 0.5);
}

TEST(MxnetLog, MixupsRmseIsNoAccuracy) {
  for (const char* log :
       {"INFO:root:Namespace(batch_size=128, logging_dir='logs', lr=0.1)\n"
        "INFO:root:[Epoch 0] train=0.21 val=0.45 loss=1.8 time: 19.2\n",
        "[Epoch 0] training: rmse=0.021\n[Epoch 0] validation: err-top1=0.55 err-top5=0.1\n"}) {
    const EpochResult epoch = parse_mxnet_log(log, "log").at(0);
    EXPECT_TRUE(std::isnan(epoch.train_accuracy));
    EXPECT_DOUBLE_EQ(epoch.val_accuracy, 0.45);
  }
}

TEST(MxnetLog, ALastLineCutAnywhereGivesNoWrongFigure) {
  const std::string first = "[Epoch 0] train=0.310000 val=0.450000 loss=1.800000 time: 19.200000\n";
  for (const std::string last : {"[Epoch 1] train=0.512345 val=0.612345 loss=nan time: 18.512345",
                                 "Epoch[1] Validation-accuracy=0.612345\nEpoch[1] Time cost=18.512345"}) {
    for (size_t size = 0; size <= last.size(); ++size) {
      const RunResult run{.epochs = parse_mxnet_log(first + last.substr(0, size), "log")};
      const auto shown = [&](double EpochResult::*figure) { return fmt::format("{}", run.at(2, figure)); };
      EXPECT_EQ(shown(&EpochResult::val_accuracy), size >= last.find("0.612345") + 8 ? "0.612345" : "nan");
      EXPECT_EQ(shown(&EpochResult::seconds), size == last.size() ? "18.512345" : "nan");
    }
  }
}

TEST(MxnetLog, TellsSeveralRunsFromWorkersAndFromAResume) {
  const auto val = [](int epoch, double accuracy) {
    return fmt::format("[Epoch {}] validation: accuracy={}\n", epoch, accuracy);
  };
  for (const std::string& log :
       {val(0, 0.25) + val(1, 0.5) + val(0, 0.75),
        val(0, 0.25) + "Namespace(resume_epoch=0)\n" + val(0, 0.75),
        std::string(
            "Epoch[0] Time cost=1\nstart with arguments Namespace(lr=0.1)\nEpoch[0] Time cost=3\n")}) {
    EXPECT_THAT(refusal_of([&] { parse_mxnet_log(log, "log"); }),
                HasSubstr("log, line 3: epoch 0 is reported again, so the log holds several runs"));
  }
  const auto workers = parse_mxnet_log("Namespace()\nNamespace()\n" + val(0, 0.25) + val(0, 0.75), "log");
  EXPECT_EQ(workers.at(0).val_accuracy, 0.5);
  const auto resumed = parse_mxnet_log(
      val(0, 0.125) + val(1, 0.25) + val(2, 0.5) + "Namespace(lr=0.1, resume_epoch=1)\n" + val(1, 0.75),
      "log");
  ASSERT_EQ(resumed.size(), 2);
  EXPECT_EQ(resumed[0].val_accuracy, 0.125);
  EXPECT_EQ(resumed[1].val_accuracy, 0.75);
}

}  // namespace
}  // namespace trainctl::testing
