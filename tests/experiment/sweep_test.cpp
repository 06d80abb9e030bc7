#include <csignal>

#include "tests/support/cli.h"

namespace trainctl::testing {
namespace {

class Sweep : public Cli {
 protected:
  void write_experiment(const std::string& rest) const {
    box.write("e.json",
              R"({"name": "e", "base": {"dataset": "shapes", "network": "resnet8", "num-examples": 32,
        "num-val-examples": 50, "batch-size": 8, "num-epochs": 2, "lr": 0.01, "threads": 1}, )" +
                  rest + "}");
  }
  bool exists(const std::string& path) const { return fs::exists(box.path() / path); }
};

TEST_F(Sweep, AFailedRunIsRecordedAndTheRestGoOn) {
  write_experiment(
      R"("runs": [{"name": "wild", "lr": 1e30}, {"name": "../tame"}], "seeds": [0, 1], "compare": {"epochs": [1]})");
  const Outcome outcome = run(box, "trainctl sweep e.json --jobs 2");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("wild, seed 1 failed: training diverged"));
  EXPECT_THAT(outcome.err, HasSubstr("[4/4] "));
  EXPECT_THAT(outcome.out, ::testing::ContainsRegex("wild +\\.\\./tame\nepoch 1 time +- +[0-9.]+ s\n"));
  EXPECT_EQ(read_json(box / "runs/e/wild-seed0/result.json")["status"], "failed");
  EXPECT_EQ(std::distance(fs::directory_iterator(box / "runs"), {}), 1);
  EXPECT_EQ(run(box, "trainctl compare runs/e").out, outcome.out);
}

TEST_F(Sweep, EveryRunIsCheckedBeforeTheFirstStarts) {
  write_experiment(R"("grid": {"batch-size": [8, 64]})");
  expect_refusal("trainctl sweep e.json", "batch-size=64: the global batch 64");
  expect_refusal("trainctl sweep e.json --dry-run", "batch-size=64: the global batch 64");
  expect_refusal("trainctl sweep e.json --set dataset=cifar10", "is not in the cache");
  expect_refusal("trainctl sweep e.json --set num-examples=999 --set batch-size=999 --set num-gpus=999",
                 "needs 999 GPUs");
  expect_refusal("trainctl sweep e.json --set lr", "--set takes KEY=VALUE");
  const Outcome listed = run(box, "trainctl sweep e.json --dry-run --set num-examples=64");
  EXPECT_EQ(listed.status, 0);
  EXPECT_THAT(listed.out, HasSubstr("runs/e/batch-size=64-seed0  new"));
  EXPECT_FALSE(exists("runs"));
}

TEST_F(Sweep, AgainItSkipsWhatIsFinishedAndTakesNoOtherRunForItsOwn) {
  write_experiment(R"("grid": {"mom": [0, 0.9]})");
  ASSERT_EQ(run(box, "trainctl sweep e.json").status, 0);
  const std::string first = read_text(box / "runs/e/mom=0-seed0/result.json");
  const Outcome more = run(box, "trainctl sweep e.json --set seeds=0,1");
  EXPECT_THAT(more.err, HasSubstr("4 runs in runs/e, 2 already finished"));
  EXPECT_EQ(occurrences(more.err, "starting"), 2);
  expect_refusal("trainctl sweep e.json --set lr=0.5",
                 "runs/e/mom=0-seed0 holds another run: its --lr is 0.01, not 0.5");
  EXPECT_EQ(read_text(box / "runs/e/mom=0-seed0/result.json"), first);
  EXPECT_THAT(run(box, "trainctl sweep e.json --set seeds=2").out, ::testing::ContainsRegex("seeds +3 +3\n"));
}

TEST_F(Sweep, KilledHalfwayAndRunAgainItGivesTheSameRuns) {
  write_experiment(R"("grid": {"gc-type": ["1bit", "topk"]})");
  const std::string command = "trainctl sweep e.json --set cpu-replicas=2 --set num-epochs=40 --output-dir ";
  ASSERT_EQ(run(box, command + "whole").status, 0);
  for (const auto& stop : {std::pair{SIGKILL, "1bit"}, {SIGINT, "topk"}}) {
    Process sweep(box, command + "cut");
    ASSERT_TRUE(eventually(
        [&] { return exists(fmt::format("cut/gc-type={}-seed0/model.safetensors", stop.second)); }));
    ::kill(sweep.pid(), stop.first);
    EXPECT_EQ(sweep.wait().status, 128 + stop.first);
  }
  EXPECT_TRUE(processes_in(box).empty());
  const Outcome last = run(box, command + "cut");
  EXPECT_EQ(last.status, 0) << last.err;
  EXPECT_THAT(last.err, HasSubstr("resuming gc-type=topk"));
  for (const std::string folder : {"/gc-type=1bit-seed0", "/gc-type=topk-seed0"})
    EXPECT_TRUE(weights("cut" + folder) == weights("whole" + folder));
}

TEST_F(Sweep, AShippedExperimentGoesByItsNameUnlessAFileHereHasIt) {
  const std::string listing = "trainctl sweep momentum-small.json --dry-run --set dataset=shapes";
  EXPECT_THAT(run(box, listing).out, HasSubstr("runs/momentum-small/mom=0.9-seed0"));
  box.write("momentum-small.json", R"({"name": "mine"})");
  EXPECT_THAT(run(box, listing).out, HasSubstr("runs/mine/"));
  expect_refusal("trainctl sweep elsewhere/signum.json",
                 "elsewhere/signum.json is not a file. Did you mean signum?");
  expect_refusal("trainctl sweep", "codecs, codecs-small,");
  expect_refusal(R"sh(sh -c 'mkdir bin && cp "$(command -v trainctl)" bin && bin/trainctl sweep signum')sh",
                 "signum is not a file, and the shipped experiments are not in ");
}

TEST_F(Sweep, LinksAreProjectedFromTheFastestAndTheFolderRepeatsItAll) {
  SKIP_WITHOUT("mpi");
  write_experiment(R"("grid": {"gc-type": ["none", "plugin"], "bandwidth": ["20 Mbit/s", "1gbit"]})");
  box.write("mine.py",
            "import numpy\ndef encode(values, seed): return values.astype('f2').tobytes()\n"
            "def decode(payload, shape, seed): return numpy.frombuffer(payload, "
            "'f2').astype('f4').reshape(shape)\n");
  const Outcome outcome = run(
      box,
      "trainctl sweep e.json --set kv-store=dist_allreduce --set gc-plugin=mine.py --links project --jobs 2");
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(occurrences(outcome.err, "timing "), 2);
  EXPECT_THAT(outcome.out, HasSubstr("Times marked * are projected"));
  EXPECT_THAT(outcome.out, HasSubstr("times as fast, by projected times."));
  EXPECT_FALSE(exists("runs/e/gc-type=none_bandwidth=20mbit-seed0/model.safetensors"));
  ASSERT_EQ(run(box, "trainctl compare runs/e --plots plots").status, 0);
  EXPECT_EQ(occurrences(read_text(box / "plots/speedup-by-bandwidth.svg"), "class=\"predicted\""), 2 + 1);
  expect_refusal("trainctl sweep runs/e --links train", "its times are projected");

  fs::remove(box / "mine.py");
  fs::remove(box / "e.json");
  fs::rename(box / "runs/e", box / "moved");
  const Outcome again =
      run(box, "trainctl sweep moved --set bandwidth=1gbit --dry-run --set num-examples=48");
  EXPECT_THAT(again.err, HasSubstr("the data is not that which this sweep was made with"));
  ASSERT_EQ(run(box, "trainctl sweep moved --output-dir again").status, 0);
  const std::string folder = "/gc-type=plugin_bandwidth=1gbit-seed0";
  EXPECT_TRUE(weights("again" + folder) == weights("moved" + folder));
}

TEST_F(Cli, ConfigReadsTheSameKeysOrRepeatsARun) {
  train("typed", "--lr-schedule cosine --cpu-replicas 2 --gc-type powersgd --seed 4");
  box.write(
      "lab/flags.json",
      R"({"network": "resnet8", "num-examples": 50, "num-val-examples": 21, "global-batch-size": 2, // Overridden.
      "num_epochs": 2, "lr-schedule": "cosine", "cpu-replicas": 2, "gc-type": "powersgd", "seed": 4, "output-dir": "filed"})");
  for (const char* flags : {"lab/flags.json --batch-size 8", "typed/result.json --output-dir repeated",
                            "typed --gc-type 1bit --batch-size 4 --output-dir changed"}) {
    const Outcome outcome = run(box, std::string("trainctl train --config ") + flags);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
  }
  EXPECT_TRUE(weights("lab/filed") == weights("typed"));
  EXPECT_TRUE(weights("repeated") == weights("typed"));
  EXPECT_EQ(read_json(box / "changed/result.json")["config"]["gc-type"], "1bit");
  box.write("many.json", R"({"seeds": [0, 1]})");
  expect_refusal("trainctl train --config many.json", "Use `trainctl sweep`");
}

/// Bit by bit, as RFC 3720 defines it, and masked as TFRecord's are.
uint32_t masked_crc32c(std::string_view data) {
  uint32_t crc = ~0U;
  for (const char byte : data) {
    crc ^= static_cast<uint8_t>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) * 0x82f63b78);
  }
  return ((~crc >> 15) | (~crc << 17)) + 0xa282ead8;
}

// tools/peer/check_tensorboard.py has TensorBoard itself read such a file.
TEST_F(Cli, TensorboardGetsOneFileWithEveryEpochEvenAfterAResume) {
  train("run", "--tensorboard --lr-step-epochs 1");
  ASSERT_EQ(run(box, "trainctl train --resume --num-epochs 3 --output-dir run").status, 0);
  std::vector<std::string> records;
  for (const auto& entry : fs::directory_iterator(box / "run")) {
    const std::string file =
        entry.path().string().find("tfevents") != std::string::npos ? read_text(entry.path()) : "";
    for (size_t at = 0; at < file.size(); at += records.back().size() + 16) {
      records.push_back(file.substr(at + 12, load<uint64_t>(bytes_of(file), at)));
      EXPECT_EQ(load<uint32_t>(bytes_of(file), at + 8), masked_crc32c(file.substr(at, 8)));
      EXPECT_EQ(load<uint32_t>(bytes_of(file), at + 12 + records.back().size()),
                masked_crc32c(records.back()));
    }
  }
  ASSERT_EQ(records.size(), 4);
  EXPECT_THAT(records[0], HasSubstr("brain.Event:2"));
  const auto last = read_json(box / "run/result.json")["epochs"][2];
  // The step follows the event's time, which is a tag and eight bytes.
  EXPECT_EQ(records[3].substr(9, 2), std::string({'\x10', static_cast<char>(3 * last["steps"].get<int>())}));
  EXPECT_GT(last["steps"], 1);
  const auto accuracy = last["val_accuracy"].get<float>();
  EXPECT_THAT(records[3], HasSubstr("accuracy/val\x15" + std::string(text_of(bytes_of_value(accuracy)))));
}

}  // namespace
}  // namespace trainctl::testing
