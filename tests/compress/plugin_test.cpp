#include <csignal>
#include <set>

#include "lib/base/text/text.h"
#include "lib/training/checkpoint/safetensors.h"
#include "tests/support/cli.h"
#include "tests/support/plugins.h"

namespace trainctl::testing {
namespace {

constexpr const char* kFlags = "--kv-store dist_sync --gc-type plugin --gc-plugin codec.py ";

/// Sends floats, and after the first epoch's three steps of 25 tensors does `in_encode` or `in_decode` while
/// the file "broken" is there.
std::string plugin_that(const std::string& in_encode, const std::string& in_decode = "pass") {
  return fmt::format(R"(import os, signal, sys, time
import numpy as np
calls = 0
def is_broken():
    return calls > 3 * 25 and os.path.exists("broken")
def encode(values, seed):
    global calls
    calls += 1
    if is_broken(): {}
    return values.tobytes()
def decode(payload, shape, seed):
    values = np.frombuffer(payload, np.float32).reshape(shape)
    if is_broken(): {}
    return values
)",
                     in_encode, in_decode);
}

class Plugins : public DistributedCli {
 protected:
  void SetUp() override {
    if (!has_numpy()) GTEST_SKIP() << "no python3 has NumPy";
    DistributedCli::SetUp();
  }
};

TEST_F(Plugins, OneThatCopies2bitGivesItsWeightsHoweverItIsSavedAndWhateverItPrints) {
  std::string saved = "\xef\xbb\xbf";
  for (const char letter : kTwoBitPlugin + std::string("print('hello')\n"))
    saved += letter == '\n' ? "\r\n" : std::string(1, letter);
  box.write("codec.py", saved);
  box.write("numpy.py", "raise ImportError");
  const auto built_in = train("2bit", "--kv-store dist_sync --gc-type 2bit --gc-threshold 0.5");
  const Outcome outcome = run(box, small(kFlags + std::string("-s 2 --output-dir plugin")));
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.err, HasSubstr("hello"));
  EXPECT_THAT(outcome.out, Not(HasSubstr("hello")));
  EXPECT_TRUE(weights("plugin") == weights("2bit"));
  const auto result = read_json(box / "plugin/result.json");
  EXPECT_EQ(result["plugin_sha256"], run(box, "sha256sum codec.py").out.substr(0, 64));
  const auto& epoch = result["epochs"][1];
  EXPECT_NEAR(epoch["gc_error"], built_in["epochs"][1]["gc_error"], 1e-6);
  const double sent = 2 * 3 * result["parameters"].get<double>();
  EXPECT_NEAR(epoch["push_bytes"].get<double>() / sent, 1, 0.01);
  EXPECT_NEAR(epoch["pull_bytes"].get<double>() / sent, 2, 0.02);

  box.write("codec.py", "open('ran', 'w')");
  for (const char* command : {"trainctl eval plugin", "trainctl compare plugin 2bit"})
    EXPECT_EQ(run(box, command).status, 0) << command;
  EXPECT_FALSE(fs::exists(box / "ran"));
}

TEST_F(Plugins, SeeTensorsInPyTorchsShapeAndASeedOfTheirOwn) {
  box.write("codec.py", R"(import numpy as np
def encode(values, seed):
    print(seed, file=open("seeds", "a"))
    return np.uint32(seed).tobytes()
def decode(payload, shape, seed):
    assert np.frombuffer(payload, np.uint32)[0] == seed
    values = np.zeros(shape, np.float32)
    if shape == (16, 3, 3, 3): values[5, 1, 0, 2] = 1
    return values
)");
  train("moved", kFlags + std::string("--wd 0 --gc-feedback 0"));
  const std::vector<std::string> seeds = split(trimmed(read_text(box / "seeds")), "\n");
  EXPECT_EQ(std::set(seeds.begin(), seeds.end()).size(), 2 * 6 * 25);
  train("still", "--lr 0");
  const auto filters = [&](const std::string& folder) {
    return read_safetensors(box / (folder + "/model.safetensors")).tensors.at("conv1.weight").floats();
  };
  const std::vector<float> moved = filters("moved");
  const std::vector<float> still = filters("still");
  for (size_t i = 0; i < moved.size(); ++i) EXPECT_EQ(moved[i] != still[i], i == 5 * 27 + 9 + 2) << i;
}

TEST_F(Plugins, OneThatFailsStopsAllRanksWithOneMessage) {
  box.write("broken", "");
  using Row = std::tuple<std::string, const char*, int>;
  int index = 0;
  for (const auto& [source, message, tracebacks] : std::vector<Row>{
           {plugin_that("1 / 0"), "ZeroDivisionError: division by zero", 1},
           {plugin_that("time.sleep(1e6)"), "if is_broken(): time.sleep(1e6)", 1},
           {plugin_that("signal.signal(signal.SIGALRM, signal.SIG_IGN); os.system('sleep 1000')"),
            "no answer in time", 0},
           {plugin_that("sys.exit(0)"), "it exited", 1},
           {plugin_that("os._exit(7)"), "exited with status 7", 0},
           {plugin_that("os.kill(os.getpid(), signal.SIGKILL)"), "killed by signal 9", 0},
           {plugin_that("return values"), "in encode, on fc.bias: it returned ndarray", 0},
           {plugin_that("pass", "return values.astype(float)"), "it returned float64", 0},
           {plugin_that("pass", "return values.ravel()"), "(640,). Reshape that to (10, 64)", 0},
           {plugin_that("pass", "return values * np.nan"), "NaN or infinity", 0},
           {plugin_that("pass", "return values * np.float32(os.getpid() % 1000 + 1)"),
            "differently on two workers", 0}}) {
    SCOPED_TRACE(message);
    box.write("codec.py", source);
    const Outcome outcome =
        run(box, small(fmt::format("{}--timeout 4 --max-restarts 1 --output-dir {}", kFlags, ++index)));
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.err, HasSubstr(message));
    EXPECT_EQ(occurrences(outcome.err, "trainctl: error"), 1) << outcome.err;
    EXPECT_EQ(occurrences(outcome.err, "\n    Traceback"), tracebacks) << outcome.err;
    EXPECT_EQ(read_json(box / fmt::format("{}/result.json", index))["status"], "failed");
    EXPECT_TRUE(eventually([&] { return processes_in(box).empty(); }));
  }
}

TEST_F(Plugins, AFailedRunResumesWithTheSamePluginAndNoOther) {
  const std::string source = plugin_that("1 / 0");
  box.write("codec.py", source);
  train("whole", kFlags);
  box.write("broken", "");
  EXPECT_EQ(run(box, small(kFlags + std::string("--output-dir cut"))).status, 1);
  fs::remove(box / "broken");
  box.write("codec.py", source + "# More.\n");
  expect_refusal("trainctl train --resume --output-dir cut",
                 "has changed since cut/resume.safetensors was saved");
  box.write("elsewhere/moved.py", source);
  const Outcome outcome = run(box, "trainctl train --resume --output-dir cut --gc-plugin elsewhere/moved.py");
  EXPECT_EQ(outcome.status, 0);
  EXPECT_EQ(occurrences(outcome.err, "had changed its calls, which no save holds"), 1) << outcome.err;
  EXPECT_TRUE(weights("cut") == weights("whole"));
}

TEST_F(Plugins, OneThatCannotBeLoadedIsRefusedBeforeTheRunBegins) {
  expect_refusal(small(kFlags), "codec.py");
  for (const auto& [source, message] : std::vector<std::pair<std::string, std::string>>{
           {"def encode(:", "SyntaxError"},
           {"def encode(values, seed): pass", "no function decode"},
           {std::string("\xff\xfe#\0", 4), "UTF-8"}}) {
    box.write("codec.py", source);
    expect_refusal(small(kFlags + std::string("--output-dir run")), message);
    EXPECT_FALSE(fs::exists(box / "run/result.json"));
  }
  box.write("codec.py", kTwoBitPlugin);
  expect_refusal("env PATH=/nowhere $(command -v trainctl) plugin check codec.py", "needs python3");
}

TEST_F(Plugins, ADivergedRunIsNotBlamedOnThem) {
  box.write("codec.py", plugin_that("pass"));
  EXPECT_THAT(run(box, small(kFlags + std::string("--lr 1e30"))).err, HasSubstr("training diverged"));
}

TEST_F(Plugins, NoneOutlivesAKilledRun) {
  box.write("broken", "");
  box.write("codec.py", plugin_that("open('hung', 'w'); time.sleep(1e6)"));
  Process job(box, small("--cpu-replicas 2 --batch-size 16 --gc-type plugin --gc-plugin codec.py"));
  ASSERT_TRUE(eventually([&] { return fs::exists(box / "hung"); }));
  ::kill(job.pid(), SIGKILL);
  EXPECT_EQ(job.wait().status, 137);
}

TEST_F(Plugins, CheckGivesTheExamplesBytesAndErrorAndFindsFaults) {
  const auto check = [&](const std::string& path) {
    return run(box, "trainctl plugin check --network resnet8 --batch-size 8 --json " + path);
  };
  // Random-k loses nine tenths of the squares. QSGD has half a byte a value, and four for each 128.
  const auto random_k = nlohmann::json::parse(check(in_checkout("plugins/random_k.py")).out);
  EXPECT_NEAR(random_k["bytes"].get<double>() / random_k["plain_bytes"].get<double>(), 0.1, 0.001);
  EXPECT_NEAR(random_k["error"], std::sqrt(0.9), 0.03);
  const auto qsgd = nlohmann::json::parse(check(in_checkout("plugins/qsgd.py")).out);
  EXPECT_NEAR(qsgd["bytes"].get<double>() / qsgd["plain_bytes"].get<double>(), 17.0 / 128, 0.001);
  EXPECT_LT(qsgd["error"], 0.3);

  const std::string floats =
      "import numpy as np\ndef encode(v, seed): return v.tobytes()\ndef decode(p, shape, seed):\n  v = "
      "np.frombuffer(p, np.float32).reshape(shape)\n";
  for (const auto& [ending, message] :
       {std::pair{"  return v / np.abs(v).max()", "NaN"},
        {"  return np.random.permutation(v)", "differently in two processes"}}) {
    const Outcome outcome = check(box.write("codec.py", floats + ending));
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.err, HasSubstr(message));
  }
}

}  // namespace
}  // namespace trainctl::testing
