#include "tests/launch/endless.h"
#include "tests/support/photos.h"
#include "tests/support/plugins.h"

// What a folder from someone else may do, what a file that is passed on gives away, and which runs count as
// one.
namespace trainctl::testing {
namespace {

using ::testing::ContainsRegex;

constexpr const char* kAsStranger = "env XDG_STATE_HOME=$PWD/another-user ";

TEST_F(DistributedCli, ARecordStartsNoPluginThatThisUserHasNotNamed) {
  if (!has_numpy()) GTEST_SKIP() << "no python3 has NumPy";
  const std::string plugin = box.write("codec.py", std::string("open('ran', 'w')\n") + kTwoBitPlugin);
  box.write("e.json",
            R"({"base": {"network": "resnet8", "num-examples": 16, "num-val-examples": 4, "batch-size": 8,
      "num-epochs": 1, "cpu-replicas": 2, "gc-type": "plugin", "gc-plugin": "codec.py"}})");
  train("run", "--cpu-replicas 2 --gc-type plugin --gc-plugin codec.py");
  ASSERT_EQ(run(box, "trainctl sweep e.json --output-dir sweep").status, 0);
  const std::vector<std::string> commands{
      "trainctl train --resume --output-dir run --num-epochs 3", "trainctl train --config run",
      "trainctl sweep sweep --output-dir again", "trainctl train --config sweep/resolved.json"};
  fs::remove(box / "ran");
  for (const std::string& command : commands)
    expect_refusal(kAsStranger + command, "that you have not named here");
  expect_refusal(std::string(kAsStranger) + "trainctl explain --config run", "--gc-plugin=" + plugin);
  box.write("sent/result.json", R"({"cpu-replicas": 2, "gc-type": "plugin", "gc-plugin": "../codec.py"})");
  expect_refusal("trainctl train --config sent", "is not a result of trainctl");
  EXPECT_FALSE(fs::exists(box / "ran"));

  for (const std::string& command : commands) EXPECT_EQ(run(box, command).status, 0) << command;
  EXPECT_EQ(run(box, kAsStranger + commands[1] + " --gc-plugin codec.py").status, 0);
  EXPECT_TRUE(fs::remove(box / "ran"));
  box.write("codec.py", read_text(plugin) + "# changed\n");
  expect_refusal(commands[1], "codec.py has changed since");
  EXPECT_FALSE(fs::exists(box / "ran"));
}

TEST_F(DistributedCli, ARecordGivesMpirunNothingThatThisUserHasNotNamed) {
  box.write("hosts", "localhost slots=2");
  train("run", "--kv-store dist_sync -H hosts --mpirun-arg '-x A=b'");
  for (const std::string command :
       {"trainctl train --resume --output-dir run", "trainctl train --config run"}) {
    expect_refusal(kAsStranger + command, "hosts --mpirun-arg='-x A=b'");
    EXPECT_EQ(run(box, command).status, 0) << command;
  }
  auto record = read_json(box / "run/result.json");
  record["config"].update({{"TRACE", "planted"}, {"output_dir", "chosen"}});
  box.write("sent/result.json", record.dump());
  EXPECT_EQ(run(box, "trainctl train --config sent").status, 0);
  EXPECT_FALSE(fs::exists(box / "planted") || fs::exists(box / "chosen"));
}

class OwnPhotos : public Cli {
 protected:
  void SetUp() override {
    Cli::SetUp();
    write_classes(box, "photos", {10, 10, 10, 10});
  }
  Outcome succeed(const std::string& command) {
    Outcome outcome = run(box, command);
    EXPECT_EQ(outcome.status, 0) << command << '\n' << outcome.err;
    return outcome;
  }
  void train_on_photos(const std::string& folder, const std::string& flags) {
    succeed(fmt::format(
        "trainctl train --data-dir photos --network resnet8 --batch-size 8 --num-epochs 1 --output-dir {} {}",
        folder, flags));
  }
  int64_t scored(const std::string& arguments) {
    return nlohmann::json::parse(succeed("trainctl eval --json " + arguments).out)["examples"];
  }
};

TEST_F(OwnPhotos, ACheckpointAndItsPageHoldNoPathAndStillFindTheirData) {
  train_on_photos("run", "--lr 0");
  succeed(fmt::format("env -C / trainctl eval {} --html {}", box / "run", box / "page.html"));
  EXPECT_THAT(read_text(box / "page.html"), ContainsRegex("<small>[a-z]+/[0-9].ppm"));
  for (const char* file : {"page.html", "run/model.safetensors", "run/best.safetensors"})
    EXPECT_EQ(occurrences(read_text(box / file), box.path().string()), 0) << file;
  fs::copy(box / "run/best.safetensors", box / "alone.safetensors");
  expect_refusal("trainctl eval alone.safetensors", "Pass --data-dir");
  fs::rename(box / "photos", box / "moved");
  EXPECT_EQ(scored("alone.safetensors --data-dir moved"), 4) << "only the images that were held out";
  write_classes(box, "others", {10, 10, 10, 10});
  EXPECT_EQ(scored("alone.safetensors --data-dir others"), 40);
}

TEST_F(OwnPhotos, NoOutputReplacesAnInputOrAFileOfAnotherKind) {
  train_on_photos("run", "");
  const std::string before = weights("run");
  fs::copy(box / "run/model.safetensors", box / "weights.onnx");
  succeed("trainctl compare run --plots first");
  for (const auto& plot : fs::directory_iterator(box / "first"))
    box.write("plots/" + plot.path().filename().string(), "notes");
  for (const std::string& command : std::vector<std::string>{
           "trainctl eval run --html run/model.safetensors", "trainctl eval run --html photos/cat/0.ppm",
           small("--trace run/best.safetensors"), small("--output-dir new --trace new/result.json"),
           small("--trace weights.onnx"), "trainctl export weights.onnx weights.onnx",
           "trainctl compare run --plots plots"})
    expect_refusal(command, "Choose another name");
  EXPECT_TRUE(weights("run") == before && read_text(box / "weights.onnx") == before);
  for (int again = 0; again < 2; ++again) {
    for (const char* command :
         {"eval run --html page.html", "export run model.onnx", "compare run --plots first"})
      succeed(std::string("trainctl ") + command);
    succeed(small("--trace trace.json"));
  }
  // A folder that someone sent may have links where a run writes.
  fs::create_symlink(box / "weights.onnx", box / "run/.result.json.partial");
  run(box, "trainctl train --resume --output-dir run");
  EXPECT_TRUE(read_text(box / "weights.onnx") == before);
}

TEST_F(OwnPhotos, DataAndWeightsAreKnownByTheirContent) {
  train_on_photos("start", "");
  train_on_photos("a", "--init-weights start");
  EXPECT_THAT(succeed("trainctl train --config a --seed 1 --output-dir b").err,
              Not(HasSubstr("has changed")));
  fs::copy(box / "photos", box / "copy", fs::copy_options::recursive);
  train_on_photos("c", "--init-weights start/model.safetensors --data-dir copy --seed 2");
  EXPECT_THAT(succeed("trainctl compare a b c").out, ContainsRegex("\nseeds +3\n"));

  box.write("photos/cat/3.ppm", tinted_ppm(0, 99));
  EXPECT_THAT(succeed("trainctl train --config a --seed 3 --output-dir d").err,
              HasSubstr("the data has changed since"));
  EXPECT_THAT(succeed("trainctl compare a b c d").out, ContainsRegex("\nseeds +3 +1\n.*also differ in data"));
  fs::remove(box / "photos/cat/3.ppm");
  expect_refusal("trainctl train --resume --output-dir a --num-epochs 2",
                 "the data is not that of the saved run");
}

TEST_F(OwnPhotos, ASweepRefusesToAddASeedFromOtherWeights) {
  train_on_photos("first", "");
  train_on_photos("second", "--seed 1");
  fs::copy(box / "first/model.safetensors", box / "start.safetensors");
  box.write(
      "e.json",
      R"({"base": {"data-dir": "photos", "init-weights": "start.safetensors", "batch-size": 8, "num-epochs": 1}})");
  succeed("trainctl sweep e.json --set seeds=0");
  fs::copy(box / "second/model.safetensors", box / "start.safetensors", fs::copy_options::overwrite_existing);
  for (const char* seeds : {"0,1", "1"})
    expect_refusal(fmt::format("trainctl sweep e.json --set seeds={}", seeds), "changed since");
  EXPECT_THAT(succeed("trainctl train --config runs/e/e-seed0").err,
              HasSubstr("start.safetensors has changed since"));
}

TEST_F(Cli, EvalSaysWhyItsScoreIsNotTheRuns) {
  const auto result = train(
      "run", "--tta 2 --num-epochs 5 --lr 0.1 --save-period 1 --num-examples 400 --num-val-examples 300");
  EXPECT_EQ(run(box, "trainctl eval run/model.safetensors").err, "");
  // Six views may happen to score as one does, and then there is nothing to explain.
  for (int epoch = 4; epoch >= 1; --epoch) {
    const std::string eval = fmt::format("trainctl eval run/epoch-{:04}.safetensors", epoch);
    const double recorded = result["epochs"][epoch - 1]["val_accuracy"];
    const Outcome outcome = run(box, eval + " --json");
    if (nlohmann::json::parse(outcome.out)["accuracy"] == recorded) continue;
    EXPECT_THAT(outcome.err, HasSubstr(fmt::format(
                                 "the run recorded {:.2f}% for epoch {}, which it validated with --tta 0",
                                 100 * recorded, epoch)));
    EXPECT_EQ(run(box, eval + " --tta 0").err, "");
    return;
  }
  FAIL() << "the views changed no epoch's score";
}

TEST_F(Cli, ARunThatWasKilledOutrightReadsAsInterrupted) {
  Process job(box, endless("--output-dir run"));
  ASSERT_TRUE(eventually([&] { return has_epochs(box, "run", 1); }));
  EXPECT_THAT(run(box, "trainctl compare run").out, HasSubstr("(running)"));
  ::kill(job.pid(), SIGKILL);
  job.wait();
  EXPECT_THAT(run(box, "trainctl compare run").out, HasSubstr("(interrupted)"));
}

TEST_F(Cli, ARunThatAThresholdKeptFromLearningNamesIt) {
  EXPECT_THAT(
      train("run", "--cpu-replicas 2 --gc-type 1bit --gc-threshold 1 --lr 1")["warning"].get<std::string>(),
      HasSubstr("The likely cause is --gc-threshold 1"));
}

}  // namespace
}  // namespace trainctl::testing
