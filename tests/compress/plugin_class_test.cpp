#include "lib/base/text/text.h"
#include "lib/training/checkpoint/safetensors.h"
#include "tests/support/cli.h"
#include "tests/support/jobs.h"
#include "tests/support/plugins.h"

namespace trainctl::testing {
namespace {

/// Sends floats, after these statements.
std::string class_with(const std::string& in_init, const std::string& in_encode,
                       const std::string& more = "") {
  return fmt::format(R"(import numpy as np
count = 0
class Codec:
    def __init__(self, name, shape, options):
        self.name, self.shape, self.options = name, shape, options
        {}
    def encode(self, values, context):
        {}
        return values.tobytes()
    def decode(self, payload, context):
        return np.frombuffer(payload, np.float32).reshape(self.shape)
    {}
)",
                     in_init, in_encode, more);
}

class PluginClasses : public DistributedCli {
 protected:
  static constexpr const char* kOfCodec =
      "--cpu-replicas 2 --batch-size 16 --gc-type plugin --gc-plugin codec.py ";

  void SetUp() override {
    if (!has_numpy()) GTEST_SKIP() << "no python3 has NumPy";
    DistributedCli::SetUp();
  }
};

TEST_F(PluginClasses, AreToldOfTheStepAndDecodeEachPayloadOnce) {
  box.write("codec.py", class_with("", "self.note('encode', context)", R"(def note(self, call, c):
        if self.name == "fc.bias" and c.workers == 2:
            print(call, c.step, c.epoch, f"{c.rate:g}", c.worker, c.divisor, self.options, file=open("calls", "a"))
    def combine(self, decoded, context):
        self.note(f"combine{len(decoded)}", context)
        return sum(decoded)
    def decode(self, payload, context):
        self.note("decode", context)
        return np.frombuffer(payload, np.float32).reshape(self.shape))"));
  train("run",
        kOfCodec + std::string("--sync-every 2 --gc-option a=1 --gc-option B_c=x=y,z --gc-option a=2"));
  const std::string calls = read_text(box / "calls");
  // Three steps an epoch make rounds that end at steps 2, 3, 5 and 6. The rate falls after the first epoch.
  const std::string options = " {'B_c': 'x=y,z', 'a': '2'}\n";
  EXPECT_EQ(occurrences(calls, "encode 2 1 0.1 1 2" + options), 1) << calls;
  EXPECT_EQ(occurrences(calls, "decode 5 2 0.01 1 2" + options), 2);
  EXPECT_EQ(occurrences(calls, "combine2 6 2 0.01 0 2" + options), 2);
  EXPECT_EQ(occurrences(calls, "\n"), 4 * 2 * (1 + 2 + 1));
}

TEST_F(PluginClasses, Ef21ThatSendsEverythingIsNoCompression) {
  const std::string flags = "--cpu-replicas 2 --batch-size 16 --lr 0.01 --num-epochs 1 ";
  train("plain", flags);
  train("ef21", flags + "--gc-type plugin --gc-feedback 0 --gc-option ratio=1 --gc-plugin " +
                    in_checkout("plugins/ef21.py").string());
  EXPECT_LT(largest_difference(box / "plain/model.safetensors", box / "ef21/model.safetensors"),
            kLayoutTolerance);
}

TEST_F(PluginClasses, Ef21sMomentumIsTheOptimizersWhenItSendsEverything) {
  const std::string flags = "--cpu-replicas 2 --batch-size 16 --lr 0.01 --num-epochs 1 --wd 0 ";
  train("plain", flags + "--mom 0.9");
  train("ef21", flags + "--mom 0 --gc-type plugin --gc-feedback 0 --gc-option ratio=1 " +
                    "--gc-option momentum=0.9 --gc-plugin " + in_checkout("plugins/ef21.py").string());
  EXPECT_LT(largest_difference(box / "plain/model.safetensors", box / "ef21/model.safetensors"),
            kLayoutTolerance);
}

TEST_F(PluginClasses, DemoStepsEachWeightByTheRate) {
  const std::string flags =
      "--cpu-replicas 2 --batch-size 16 --num-examples 16 --num-epochs 1 --wd 0 --mom 0 ";
  train("still", flags + "--lr 0");
  train("demo", flags + "--lr 0.125 --gc-type plugin --gc-feedback 0 --gc-plugin " +
                    in_checkout("plugins/demo.py").string());
  const auto filters = [&](const std::string& folder) {
    return read_safetensors(box / (folder + "/model.safetensors")).tensors.at("conv1.weight").floats();
  };
  const std::vector<float> moved = filters("demo");
  const std::vector<float> still = filters("still");
  for (size_t i = 0; i < moved.size(); ++i) ASSERT_NEAR(std::abs(moved[i] - still[i]), 0.125, 1e-6) << i;
}

TEST_F(PluginClasses, TheExamplesAreShortAndResumeBitForBit) {
  for (const auto& [name, own] :
       {std::pair<std::string, std::string>{"ef21", "--gc-feedback 0 --kv-store dist_sync --bandwidth 1gbit"},
        {"demo", "--gc-feedback 0 --mom 0 --lr 0.003 --cpu-replicas 2 --batch-size 16"},
        {"sparse_loco", "--sync-every 2 --outer-momentum 0 --gc-feedback 0.95 --kv-store dist_allreduce"}}) {
    SCOPED_TRACE(name);
    const std::string path = in_checkout("plugins/" + name + ".py");
    EXPECT_LT(occurrences(read_text(path), "\n"), 60);
    const std::string flags = fmt::format("--lr-step-epochs 9 --gc-type plugin --gc-plugin {} {}", path, own);
    train(name, flags);
    train(name + "-cut", flags + " --num-epochs 1");
    const Outcome outcome = run(box, "trainctl train --resume --num-epochs 2 --output-dir " + name + "-cut");
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    EXPECT_TRUE(weights(name) == weights(name + "-cut"));
  }
}

TEST_F(PluginClasses, SparseLocoSendsTwoBytesForEachOfItsShare) {
  const Outcome outcome =
      run(box, "trainctl plugin check --network resnet8 --batch-size 8 --json --gc-option ratio=0.25 " +
                   in_checkout("plugins/sparse_loco.py").string());
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const auto findings = nlohmann::json::parse(outcome.out);
  EXPECT_NEAR(findings["bytes"].get<double>() / findings["plain_bytes"].get<double>(), 0.125, 0.002);
  EXPECT_LT(findings["error"], 0.6);
}

TEST_F(PluginClasses, StateThatNoSaveHoldsIsRefusedByTheCheckAndBeforeARun) {
  const std::string functions = R"(import numpy as np
last = {}
def encode(values, seed):
    last[values.shape] = values + last.get(values.shape, 0)
    return last[values.shape].tobytes()
def decode(payload, shape, seed):
    return np.frombuffer(payload, np.float32).reshape(shape)
)";
  for (const auto& [source, message] : std::vector<std::pair<std::string, std::string>>{
           {class_with("", "global count; count += 1"), "it keeps state in count"},
           {class_with("", "self.seen.append(1)", "seen = []"), "it keeps state in Codec.seen"},
           {class_with("self.draws = np.random.default_rng(0)", ""), "its attribute draws holds a Generator"},
           {class_with("self.a = np.ones(1, 'f'); self.b = self.a[:]", "self.a += 1; values *= self.b[0]"),
            "takes another step after a save"},
           {functions, "takes another step after a save"}}) {
    SCOPED_TRACE(source);
    box.write("codec.py", source);
    expect_refusal("trainctl plugin check codec.py --network resnet8 --batch-size 2", message);
    expect_refusal(small(kOfCodec + std::string("--output-dir run")), message);
    EXPECT_FALSE(fs::exists(box / "run/result.json"));
  }
}

TEST_F(PluginClasses, OptionsAndFeedbackThatCannotWorkAreRefused) {
  box.write("codec.py", kTwoBitPlugin);
  expect_refusal(small(kOfCodec + std::string("--gc-option a=1")), "only a class Codec takes --gc-option");
  box.write("codec.py", class_with("float(options['ratio'])", "", "feedback = 0"));
  expect_refusal(small(kOfCodec), "written for --gc-feedback 0, not 1");
  expect_refusal(small(kOfCodec + std::string("--gc-feedback 0")), "KeyError: 'ratio'");
  expect_refusal(small(kOfCodec + std::string("--gc-option ratio")), "takes KEY=VALUE");
  expect_refusal(small("--gc-option a=1"), "--gc-option is for --gc-type plugin, not none");
}

TEST_F(PluginClasses, AnOptionThatIsNeverReadIsRefused) {
  const std::string message = "never reads --gc-option ration. The options that it reads are ratio";
  fs::copy_file(in_checkout("plugins/sparse_loco.py"), box / "codec.py");
  expect_refusal(small(kOfCodec + std::string("--gc-option ration=0.1 --output-dir run")), message);
  EXPECT_FALSE(fs::exists(box / "run/result.json"));
  expect_refusal("trainctl plugin check codec.py --network resnet8 --batch-size 2 --gc-option ration=0.1",
                 message);

  for (const std::string reading :
       {"options['a']", "'a' in options", "name == 'fc.bias' and options.pop('a')", "dict(options)",
        "dict(**options)", "{'b': 1} | options", "__import__('copy').deepcopy(options)"}) {
    box.write("codec.py", class_with("self.options = " + reading, ""));
    const Outcome outcome =
        run(box, "trainctl plugin check codec.py --network resnet8 --batch-size 2 --gc-option a=1");
    EXPECT_EQ(outcome.status, 0) << reading << outcome.err;
  }
}

TEST_F(PluginClasses, AGridVariesOneOptionAndLeavesTheOthers) {
  box.write("codec.py", class_with("", "values *= np.float32(self.options['Scale_1'])"));
  box.write("options.json",
            R"({"base": {"network": "resnet8", "num-examples": 16, "num-val-examples": 8, "batch-size": 8,
    "num-epochs": 1, "kv-store": "dist_allreduce", "gc-plugin": "codec.py", "gc-option": ["Scale_1=9", "other=x"]},
    "grid": {"gc-type": ["none", "plugin"], "gc-option.Scale_1": [1, 0.5]}})");
  for (int time = 0; time < 2; ++time) {
    const Outcome outcome = run(box, "trainctl sweep options.json --output-dir sweep");
    ASSERT_EQ(outcome.status, 0) << outcome.err;
    EXPECT_THAT(outcome.out, HasSubstr("gc-option.Scale_1=0.5"));
  }
  std::map<std::string, double> errors;
  for (const fs::directory_entry& entry : fs::directory_iterator(box / "sweep")) {
    if (!fs::exists(entry.path() / "result.json")) continue;
    const auto result = read_json(entry.path() / "result.json");
    errors[result["config"]["gc-option"].dump()] = result["epochs"][0].value("gc_error", -1.0);
  }
  using ::testing::Pair;
  EXPECT_THAT(errors,
              ::testing::ElementsAre(Pair(R"(["Scale_1=0.5","other=x"])", ::testing::DoubleNear(0.5, 1e-5)),
                                     Pair(R"(["Scale_1=1","other=x"])", 0), Pair("null", -1)));
}

}  // namespace
}  // namespace trainctl::testing
