#include <csignal>

#include "lib/base/core/stopwatch.h"
#include "lib/base/os/locked_folder.h"
#include "lib/distributed/comm/host.h"
#include "lib/training/checkpoint/safetensors.h"
#include "lib/training/launch/mpirun.h"
#include "tests/support/cli.h"

namespace trainctl::testing {
namespace {

TEST_F(Cli, ARunLeavesItsRecord) {
  const Stopwatch watch;
  const Outcome outcome = run(box, small(""));
  const double seconds = watch.seconds();
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.err, HasSubstr("built-in shapes"));
  EXPECT_EQ(occurrences(outcome.err, "\nepoch "), 2);
  EXPECT_THAT(outcome.err, Not(HasSubstr("\r")));
  EXPECT_THAT(outcome.out, HasSubstr("validation accuracy"));

  const fs::path folder = fs::directory_iterator(box / "runs")->path();
  const nlohmann::json result = read_json(folder / "result.json");
  EXPECT_EQ(result["format"], 1);
  EXPECT_EQ(result["status"], "finished");
  EXPECT_EQ(result["config"]["dataset"], "shapes");
  EXPECT_EQ(result["config"]["lr-step-epochs"], nlohmann::json({1, 2}));
  EXPECT_EQ(result["system"]["backend"], "cpu");
  EXPECT_EQ(result["global_batch_size"], 8);
  const nlohmann::json& epoch = result["epochs"].at(1);
  EXPECT_EQ(epoch["epoch"], 2);
  EXPECT_DOUBLE_EQ(epoch["lr"], 0.01);
  EXPECT_EQ(epoch["steps"], 6);
  EXPECT_EQ(epoch["train_examples"], 48);
  EXPECT_EQ(epoch["val_examples"], 21);
  // One process has no codec and waits for no other. Its parts are timed by clocks of their own, within the
  // whole.
  EXPECT_EQ(epoch["codec_s"], 0);
  EXPECT_EQ(epoch["wait_s"], 0);
  EXPECT_GT(epoch["data_s"], 0);
  EXPECT_LT(epoch["data_s"], epoch["time_s"]);
  EXPECT_GT(epoch["wall_s"], epoch["time_s"].get<double>() + epoch["val_time_s"].get<double>());
  EXPECT_LT(result["startup_s"].get<double>() + result["epochs"][0]["wall_s"].get<double>() +
                epoch["wall_s"].get<double>(),
            seconds);
}

TEST_F(Cli, TheStartCountsFromALaunchOnThisMachine) {
  const auto startup_after = [&](const std::string& mark, const std::string& folder) {
    const std::string command = small("--num-epochs 1 --output-dir " + folder);
    EXPECT_EQ(run(box, fmt::format("env {}={} {}", kLaunchedVariable, mark, command)).status, 0);
    return read_json(box / (folder + "/result.json"))["startup_s"].get<double>();
  };
  constexpr double kLongSearch = 1e6;
  const std::string mark = setup_of({.search_seconds = kLongSearch}, {}).environment.at(kLaunchedVariable);
  EXPECT_NEAR(startup_after(mark, "here") / kLongSearch, 1, 0.01);
  EXPECT_LT(startup_after("another-machine-" + mark, "elsewhere"), kLongSearch / 100);
}

TEST_F(Cli, TheSeedDecidesEverything) {
  train("a", "");
  train("b", "");
  train("c", "--seed 1");
  EXPECT_EQ(weights("a"), weights("b"));
  EXPECT_NE(weights("a"), weights("c"));
}

TEST_F(Cli, OpenMpsBindingDoesNotTakeCoresAway) {
  ASSERT_EQ(run(box, "env OMP_PROC_BIND=true " + small("--output-dir bound")).status, 0);
  EXPECT_EQ(read_json(box / "bound/result.json")["config"]["threads"],
            train("free", "")["config"]["threads"]);
}

TEST_F(Cli, InitWeightsAreWhereARunStarts) {
  train("first", "--random-crop 0");
  train("second", "--init-weights first/model.safetensors --lr 0");
  const auto first = read_safetensors(box / "first/model.safetensors");
  EXPECT_EQ(read_safetensors(box / "second/model.safetensors").tensors.at("conv1.weight").bytes,
            first.tensors.at("conv1.weight").bytes);
  expect_refusal(small("--init-weights first/model.safetensors --network resnet14"),
                 "has no tensor layer1.1.bn1.weight");

  TensorFile wrong = first;
  wrong.tensors.at("conv1.weight").dims = {3, 16, 3, 3};
  write_safetensors(box / "wrong.safetensors", wrong);
  expect_refusal(small("--init-weights wrong.safetensors"),
                 "conv1.weight has shape [3, 16, 3, 3], and the model needs [16, 3, 3, 3]");
}

TEST_F(Cli, BadInputIsRefusedAndNothingIsWritten) {
  expect_refusal("trainctl trian", "Did you mean train?");
  expect_refusal("trainctl train --batchsize 3", "Did you mean --batch-size?");
  expect_refusal("trainctl train --lr", "--lr");
  expect_refusal("trainctl train --network resnet2O", "--network resnet2O");
  expect_refusal(small("--batch-size 51"), "Use --batch-size 50 or less");
  expect_refusal(small("--gpus 99"), "--gpus 99");
  expect_refusal(small("--num-gpus 32 --batch-size 32"), "--num-gpus 32");
  expect_refusal(small("--data-dir nowhere"), "--data-dir nowhere");
  EXPECT_FALSE(fs::exists(box / "runs"));
}

TEST_F(Cli, ARunIsNeverOverwritten) {
  train("kept", "");
  const std::string before = weights("kept");
  expect_refusal(small("--seed 3 --output-dir kept"), "already holds a run");
  EXPECT_EQ(weights("kept"), before);
}

TEST_F(Cli, CompareSetsRunsSideBySide) {
  const auto fake = [&](const std::string& name, const std::string& status,
                        const std::vector<double>& accuracies) {
    nlohmann::json result{
        {"format", 1}, {"status", status}, {"config", {{"gc-type", name}, {"output-dir", name}}}};
    for (const double accuracy : accuracies) {
      result["epochs"].push_back({{"time_s", 10 * accuracy},
                                  {"val_accuracy", accuracy},
                                  {"steps", 2},
                                  {"push_bytes", 1000},
                                  {"pull_bytes", 2000}});
    }
    box.write("all/" + name + "/result.json", result.dump());
  };
  fake("none", "finished", {0.5, 0.87654});
  fake("1bit", "running", {0.25});
  const LockedFolder in_use(box / "all/1bit", "");
  const std::string table = run(box, "trainctl compare all/none all/1bit/result.json --epochs 2").out;
  for (const char* row : {"                             gc-type=none  gc-type=1bit\n",
                          "epoch 2 time                       8.77 s             -\n",
                          "epoch 2 validation accuracy        87.65%             -\n",
                          "epochs                                  2   1 (running)\n",
                          "training time                     13.77 s        2.50 s\n",
                          "time an epoch                      6.88 s        2.50 s\n",
                          "final validation accuracy          87.65%        25.00%\n",
                          "bytes a step                       1.5 kB        1.5 kB\n"})
    EXPECT_THAT(table, HasSubstr(row));
  EXPECT_THAT(run(box, "trainctl compare all --format markdown").out,
              HasSubstr("| final validation accuracy |       25.00% |       87.65% |\n"));
  box.write("cut/result.json", "{\"format\": 1, \"sta");
  expect_refusal("trainctl compare cut", "cut/result.json is not a result");
  expect_refusal("trainctl compare missing", "missing");
}

TEST_F(DistributedCli, CompactAndFullPullsGiveTheSameWeightsInFewBits) {
  for (const auto& [codec, most_bits] : {std::pair{"1bit", 3.3}, {"2bit", 5.4}}) {
    const std::string flags =
        fmt::format("--kv-store dist_sync -n 3 -s 1 --gc-type {} --gc-threshold 0.5 --lr 0.01", codec);
    const auto bits = [](const nlohmann::json& result) {
      const nlohmann::json& epoch = result["epochs"][0];
      return 8 * (epoch["push_bytes"].get<double>() + epoch["pull_bytes"].get<double>()) / 3 /
             epoch["steps"].get<double>() / result["parameters"].get<double>();
    };
    const double compact = bits(train(fmt::format("{}-compact", codec), flags));
    EXPECT_LE(compact, most_bits);
    EXPECT_GT(compact, std::floor(most_bits));
    EXPECT_GT(bits(train(fmt::format("{}-full", codec), flags + " --gc-pull full")), 33);
    EXPECT_EQ(weights(fmt::format("{}-compact", codec)), weights(fmt::format("{}-full", codec)));
  }
}

TEST_F(DistributedCli, EveryWayToLaunchGivesTheSameRun) {
  const std::string flags = "--gc-type 1bit --kv-store dist_sync --threads 1";
  const auto result = train("launched", flags);
  EXPECT_EQ(result["global_batch_size"], 16);
  EXPECT_EQ(result["epochs"][0]["train_examples"], 48);
  EXPECT_EQ(result["epochs"][0]["val_examples"], 21);
  box.write("hosts", "localhost slots=2\r\n");
  train("hostfile", flags + " -H hosts");
  EXPECT_EQ(
      run(box, "mpirun --allow-run-as-root --oversubscribe -n 3 " + small(flags + " --output-dir mpirun"))
          .status,
      0);
  EXPECT_EQ(weights("hostfile"), weights("launched"));
  EXPECT_EQ(weights("mpirun"), weights("launched"));
}

TEST_F(DistributedCli, AWorkerWithNoValidationExamplesDoesNotHang) {
  EXPECT_EQ(train("run", "--kv-store dist_sync -n 3 --num-val-examples 2")["epochs"][1]["val_examples"], 2);
}

TEST_F(DistributedCli, BadInputIsReportedOnce) {
  write_cifar10(box, 20);
  box.write("cifar-10-batches-bin/data_batch_2.bin", "cut");
  const std::string flags = "--kv-store dist_sync -n 3 ";
  expect_refusal(small(flags + "--data-dir ."), "data_batch_2.bin is cut short");
  expect_refusal(small(flags + "--batch-size 17"), "Use --batch-size 16 or less");
  expect_refusal(small(flags + "--gpus 99"), "--gpus 99");
  expect_refusal(small(flags + "--init-weights none.safetensors"), "none.safetensors");
  expect_refusal("mpirun --allow-run-as-root --oversubscribe -n 3 " + small(flags + "--bach-size 3"),
                 "--bach-size");
  expect_refusal("mpirun --allow-run-as-root --oversubscribe -n 3 " + small(""), "would train each alone");
}

TEST_F(DistributedCli, DivergenceStopsEveryRankAndIsRecorded) {
  for (const char* codec : {"none", "1bit", "2bit"}) {
    const Outcome outcome = run(
        box, small(fmt::format(
                 "--kv-store dist_sync --lr 1e30 --gc-threshold 1 --gc-type {0} --output-dir {0}", codec)));
    EXPECT_EQ(outcome.status, 1);
    EXPECT_EQ(occurrences(outcome.err, "non-finite gradient"), 1) << outcome.err;
    const nlohmann::json result = read_json(box.path() / codec / "result.json");
    EXPECT_EQ(result["status"], "failed");
    EXPECT_THAT(result["error"].get<std::string>(), HasSubstr("non-finite gradient in step"));
  }
}

TEST_F(DistributedCli, AnInterruptStopsTheRun) {
  for (const std::string store : {"device", "dist_sync"}) {
    Process process(box, small(fmt::format("--num-epochs 100000 --kv-store {0} --output-dir {0}", store)));
    ASSERT_TRUE(eventually([&] { return fs::exists(box.path() / store / "model.safetensors"); }));
    ::kill(process.pid(), SIGINT);
    EXPECT_EQ(process.wait().status, 128 + SIGINT);
    EXPECT_EQ(read_json(box.path() / store / "result.json")["status"], "interrupted");
  }
}

TEST_F(Cli, AnEmptyValueIsRefusedOnTheCommandLineAndUnsetInAFile) {
  for (const std::string flag :
       {"--init-weights", "--data-dir", "--data-train", "--output-dir", "--config", "--trace"})
    expect_refusal(small(flag + " ''"), flag + " is empty");
  expect_refusal("trainctl sweep compression-small --output-dir ''", "--output-dir is empty");
  box.write("flags.json", R"({"init-weights": "", "data-dir": ""})");
  EXPECT_EQ(train("run", "--config flags.json")["config"]["init-weights"], nullptr);
}

}  // namespace
}  // namespace trainctl::testing
