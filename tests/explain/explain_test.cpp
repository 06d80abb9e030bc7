#include "lib/base/core/bytes.h"
#include "tests/support/cli.h"

namespace trainctl::testing {
namespace {

constexpr const char* kExplain = "trainctl explain --dataset shapes --network resnet8 --batch-size 2 ";

TEST_F(DistributedCli, ExplainCountsTheBytesThatRunsMove) {
  for (const std::string layout : {"--kv-store dist_sync -n 3 -s 2", "--kv-store dist_allreduce -n 3"}) {
    const Outcome outcome = run(box, kExplain + layout + " --gc-rank 1 --json");
    ASSERT_EQ(outcome.status, 0) << outcome.err;
    const auto answer = nlohmann::json::parse(outcome.out);
    EXPECT_EQ(answer["link_measured"], true);
    EXPECT_EQ(answer["codecs"][1]["is_advisable"], false);  // The ranks share a host.
    EXPECT_EQ(answer["steps_per_epoch"], 5120 / 6);
    for (const int index : {0, 4, 5, 6, 11}) {
      const auto& codec = answer["codecs"][index];
      const std::string flags = codec["flags"];
      // Top-k's pull depends on how far the workers' entries overlap, which they do most in the first steps.
      const bool is_estimate = flags.find("topk") != std::string::npos;
      const auto epoch =
          train(fmt::format("{}-{}", answer["servers"].dump(), index),
                layout + " " + flags + (is_estimate ? " --num-examples 960" : ""))["epochs"][1];
      const double moved = (epoch["push_bytes"].get<double>() + epoch["pull_bytes"].get<double>()) /
                           epoch["steps"].get<double>();
      EXPECT_NEAR(codec["bytes_per_step"], moved, is_estimate ? 0.2 * moved : 0.5) << flags;
    }
  }
}

TEST_F(Cli, ExplainPredictsForHardwareThatIsNotHere) {
  const Outcome outcome =
      run(box, std::string(kExplain) + "-n 1024 --bandwidth 1gbit --step-time 146ms --num-examples 1000000");
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out,
              HasSubstr("1,024 workers and 1 server, 488 steps an epoch\ncompute: 146 ms a step, as given\n"
                        "link: 1 Gbit/s, latency 100 us, as given\nThis is a prediction"));
  EXPECT_THAT(outcome.out, HasSubstr("--num-workers=1024 --kv-store dist_allreduce --gc-type "));
}

TEST_F(DistributedCli, ExplainAdvisesACommandThatRunsAndCountsTheBytesOfRounds) {
  const auto answer_for = [&](const std::string& flags) {
    const Outcome outcome = run(box, kExplain + ("-n 3 --num-examples 600 --step-time 50ms --json " + flags));
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return nlohmann::json::parse(outcome.out);
  };
  EXPECT_EQ(answer_for("--bandwidth 100gbit")["recommended"]["flags"], "--gc-type none");
  const auto answer = answer_for("--bandwidth 1mbit --num-epochs 1 --num-val-examples 8");
  EXPECT_EQ(answer["advice"]["flags"], "--kv-store dist_allreduce --gc-type 1bit --gc-pull requantize");
  ASSERT_EQ(run(box, answer["advice"]["command"].get<std::string>() + " --output-dir advised").status, 0);
  EXPECT_EQ(read_json(box / "advised/result.json")["epochs"][0]["steps"], 100);
  const Outcome again =
      run(box, "trainctl explain --config advised --step-time 10ms --bandwidth 1mbit --json");
  EXPECT_THAT(nlohmann::json::parse(again.out)["advice"]["command"].get<std::string>(),
              ::testing::AllOf(HasSubstr("--num-val-examples=8"), Not(HasSubstr("--rgb-mean")),
                               Not(HasSubstr("inherited"))));
  const auto best = answer["codecs"][15];
  EXPECT_EQ(best["flags"], "--gc-type 1bit --gc-pull requantize --sync-every 32");
  const auto epoch =
      train("run", "--kv-store dist_sync -n 3 --batch-size 2 --num-examples 600 --num-epochs 1 " +
                       best["flags"].get<std::string>())["epochs"][0];
  // The run also counts the running statistics, once an epoch.
  EXPECT_NEAR((epoch["push_bytes"].get<double>() + epoch["pull_bytes"].get<double>()) / 100 /
                  best["bytes_per_step"].get<double>(),
              1.05, 0.05);
  const auto typed = answer_for("--bandwidth 10mbit --sync-every 10 --outer-lr 0.5")["codecs"];
  EXPECT_EQ(typed[0]["flags"], "--gc-type none");
  EXPECT_EQ(typed[12]["flags"], "--gc-type none --sync-every 10 --outer-lr 0.5");
  EXPECT_NEAR(typed[12]["bytes_per_step"], typed[0]["bytes_per_step"].get<double>() / 10, 1);
}

TEST_F(Cli, ExplainAnswersForAnyModelFromItsShapes) {
  // The file is sparse, and its 4 GB are never read.
  nlohmann::json header;
  size_t end = 0;
  const auto add = [&](const std::string& name, const char* type, std::vector<size_t> shape, size_t bytes) {
    header[name] = {{"dtype", type}, {"shape", shape}, {"data_offsets", {end, end + bytes}}};
    end += bytes;
  };
  for (int layer = 0; layer < 32; ++layer)
    add(fmt::format("w{}", layer), "BF16", {8192, 8192}, size_t{2} << 26);
  add("bn.running_var", "F32", {8}, 32);
  add("steps", "I64", {}, 8);
  const std::string text = header.dump();
  const uint64_t length = text.size();
  fs::resize_file(box.write("big.safetensors", std::string(text_of(bytes_of_value(length))) + text),
                  8 + length + end);
  const std::string command = "trainctl explain --kv-store dist_allreduce -n 4 --bandwidth 1gbit --tensors ";
  const Outcome outcome = run(box, command + "big.safetensors --step-time 2s --optimizer adamw --json");
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const auto answer = nlohmann::json::parse(outcome.out);
  const double parameters = 32.0 * 8192 * 8192;
  EXPECT_EQ(answer["parameters"], parameters);
  // Each of four workers sends three quarters of the gradient twice.
  EXPECT_NEAR(answer["codecs"][0]["bytes_per_step"].get<double>() / (4 * 1.5 * 4 * parameters), 1, 1e-4);
  EXPECT_NEAR(answer["codecs"][0]["step_s"].get<double>() / (1.5 * 4 * parameters / 125e6), 1.05, 0.05);
  EXPECT_EQ(answer["advice"]["flags"], "--kv-store dist_allreduce --gc-type 8bit");
  expect_refusal(command + "big.safetensors", "Add --step-time");
  expect_refusal(command + "big.safetensors --step-time 2s --network resnet8", "and so for --network");
  fs::resize_file(box / "big.safetensors", 10'000);
  expect_refusal(command + "big.safetensors --step-time 2s", "is cut short");
}

TEST_F(Cli, ExplainRefusesWhatItCannotAnswer) {
  for (const auto& [flags, message] : std::vector<std::pair<std::string, std::string>>{
           {"--bandwidth 1000", "--bandwidth takes a number with a unit"},
           {"--bandwidth 1gbit --latency 100", "--latency takes a number with a unit"},
           {"--latency 1ms", "together with --bandwidth"},
           {"--bandwidth 1gbit --step-time 0", "--step-time"},
           {"--bandwidth 1gbit -n 1025", "limit of 1024"},
           {"-n 1024", "has no links to measure"},
           {"--kv-store dist_async", "not --kv-store dist_async"},
           {"--gc-type topk --gc-rank 2", "--gc-rank is for --gc-type powersgd"}})
    expect_refusal(kExplain + flags, message);
}

TEST_F(Cli, FlagsOfAnotherCodecOrStoreAreRefused) {
  for (const auto& [flags, message] : std::vector<std::pair<std::string, std::string>>{
           {"powersgd --gc-rank 0", "--gc-rank takes"},
           {"topk --gc-ratio 0", "--gc-ratio takes"},
           {"topk --gc-ratio 1.5", "--gc-ratio takes"},
           {"1bit --gc-rank 2", "--gc-rank is for --gc-type powersgd, not 1bit"},
           {"powersgd --gc-ratio 0.1", "--gc-ratio is for --gc-type topk"},
           {"none --gc-warmup-epochs 1", "--gc-warmup-epochs is for"},
           {"topk --gc-threshold 1", "--gc-threshold is for --gc-type 1bit or 2bit"},
           {"powersgd --gc-pull full", "--gc-pull is for"},
           {"none --gc-pull requantize", "--gc-pull requantize is for"},
           {"topk --kv-store dist_async", "--kv-store dist_async never forms"},
           {"1bit --gc-threshold 1 --gc-pull requantize --kv-store dist_async",
            "has no --gc-pull requantize"}})
    expect_refusal(small("--cpu-replicas 2 --gc-type " + flags), message);
}

TEST_F(DistributedCli, ARunEndsWithADiagnosisAndATraceOfAllRanks) {
  const Outcome outcome =
      run(box, small("--kv-store dist_sync --gc-type powersgd --output-dir run --trace run/trace.json"));
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const auto result = read_json(box / "run/result.json");
  EXPECT_THAT(outcome.err, HasSubstr("diagnosis: bound by"));
  double whole = 0, on_the_network = 0;
  for (const auto& epoch : result["epochs"]) {
    whole += epoch["wall_s"].get<double>();
    on_the_network += epoch["network_s"].get<double>();
  }
  EXPECT_NEAR(result["diagnosis"]["most_speedup"], whole / (whole - on_the_network), 1e-9);  // Amdahl's law.
  EXPECT_GT(result["epochs"][0]["network_s"], 0);
  EXPECT_LE(result["epochs"][0]["network_s"], result["epochs"][0]["wait_s"]);

  std::map<std::pair<int, std::string>, int> spans;
  std::map<int, std::vector<int64_t>> open_until;  // By thread: spans must nest.
  const auto trace = read_json(box / "run/trace.json");
  int64_t pushed = 0;
  for (const auto& event : trace["traceEvents"]) {
    if (event["ph"] != "X") continue;
    ++spans[{event["pid"], event["name"]}];
    if (event["pid"] == 1) pushed += event["args"]["bytes"].get<int64_t>();
    auto& ends = open_until[event["tid"]];
    const int64_t end = event["ts"].get<int64_t>() + event["dur"].get<int64_t>();
    while (!ends.empty() && ends.back() <= event["ts"]) ends.pop_back();
    EXPECT_TRUE(ends.empty() || end <= ends.back()) << event;
    ends.push_back(end);
  }
  for (const int worker : {2, 3}) {
    EXPECT_EQ((spans[{worker, "step"}]), 6);
    EXPECT_EQ((spans[{worker, "push"}]), (spans[{1, "add"}]));
  }
  EXPECT_EQ(pushed, result["epochs"][0]["push_bytes"].get<int64_t>() +
                        result["epochs"][1]["push_bytes"].get<int64_t>());
  expect_refusal(small("--trace nowhere/trace.json"), "--trace: cannot write");
}

}  // namespace
}  // namespace trainctl::testing
