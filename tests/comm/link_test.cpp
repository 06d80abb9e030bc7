#include "lib/distributed/comm/link.h"

#include "lib/base/text/units.h"
#include "lib/training/train/timed_steps.h"
#include "tests/support/cli.h"

namespace trainctl::testing {
namespace {

// With MPI's header this fills ten frames, of 1,514 bytes each on Ethernet.
constexpr size_t kTenFrames = 10 * 1448 - 32;

TEST(EmulatedLink, MessagesShareEachDirectionAndPayTheLatencyOnce) {
  EmulatedLink link({15140, 0.25});
  EXPECT_EQ(link.send(5, kTenFrames).start, 5);
  EXPECT_EQ(link.send(5.5, kTenFrames).start, 6);
  EXPECT_EQ(link.receive(5, kTenFrames).end, 6.25);
  EXPECT_EQ(link.receive(5, kTenFrames).end, 7.25);
  EXPECT_EQ(link.send(100, kTenFrames).end, 101);  // A rest earns nothing.
}

TEST(EmulatedLink, ARateAndADelayHaveOneSpelling) {
  EXPECT_EQ(bandwidth_word(parse_bandwidth("", "1000 Mbit/s")), "1gbit");
  EXPECT_EQ(bandwidth_word(parse_bandwidth("", "0.0025Gbps")), "2.5mbit");
  EXPECT_EQ(duration_word(parse_duration("", "0.1ms", false)), "100us");
}

TEST(TimedSteps, LeaveOutTheWarmUpAndCountTheEpochsEndOnce) {
  // Rounds of 8 in 100 steps: twelve whole ones of 2 s, one of four steps, and 3 s for the statistics.
  const TimedSteps steps({.every = 8, .steps_per_epoch = 100}, 0.25);
  EXPECT_EQ(steps.first_step(), 64);
  const TimedEpoch timed = steps.whole_epoch({.seconds = 9 + 6 + 1.5 + 3}, {9, 1.9, 2, 2.1, 1.5});
  EXPECT_NEAR(timed.seconds, 12 * 2 + 1.5 + 3, 1e-9);
  EXPECT_NEAR(timed.margin, 4.303 * 0.1 / std::sqrt(3) / 2, 1e-4);  // Student's t, from a table.
}

TEST_F(DistributedCli, AnEmulatedLinkChangesNoWeightAndCarriesEveryByteInTurn) {
  for (const std::string store : {"dist_sync", "dist_allreduce"}) {
    SCOPED_TRACE(store);
    const std::string flags = "--gc-type topk --sync-every 2 -n 3 --kv-store " + store;
    const auto plain = train(store, flags);
    const auto slow =
        train("slow" + store, flags + " --bandwidth 40Mbit/s --latency 0.002s --trace trace.json");
    EXPECT_TRUE(weights(store) == weights("slow" + store));
    EXPECT_EQ(slow["config"]["bandwidth"], "40mbit");
    EXPECT_EQ(slow["config"]["latency"], "2ms");
    EXPECT_GT(plain["system"]["link"]["bits_per_s"], 0);

    std::map<std::pair<int, std::string>, std::map<int64_t, std::pair<int64_t, int64_t>>> wires;
    std::map<int, int64_t> starts;
    int64_t sent = 0;
    const auto trace = read_json(box / "trace.json");
    for (const auto& event : trace["traceEvents"]) {
      if (event["ph"] == "b") starts[event["id2"]["local"]] = event["ts"];
      if (event["ph"] != "e") continue;
      wires[{event["pid"], event["name"]}][starts.at(event["id2"]["local"])] = {event["ts"],
                                                                                event["args"]["bytes"]};
      if (event["name"] == "wire out") sent += event["args"]["bytes"].get<int64_t>();
    }
    double counted = 0;
    for (const auto& epoch : slow["epochs"]) {
      counted +=
          epoch["push_bytes"].get<double>() + (store == "dist_sync" ? epoch["pull_bytes"].get<double>() : 0);
    }
    // Running statistics are counted, but use the real link: epochs x workers x ways x figures x channels
    // x 4.
    EXPECT_GE(sent, counted - 2 * 3 * 2 * 2 * 336 * 4);
    for (const auto& wire : wires) {
      int64_t free_at = 0;
      for (const auto& [start, passage] : wire.second) {
        EXPECT_GE(start + 1, free_at);
        EXPECT_GE(passage.first - start + 1, passage.second * 8 / 40);
        free_at = passage.first;
      }
    }
  }
}

// A bound from arithmetic, which no load on the machine can break.
TEST_F(DistributedCli, NoStoreBeatsItsEmulatedLink) {
  for (const std::string store : {"dist_sync", "dist_async", "dist_allreduce"}) {
    const auto epoch = train(store, "--num-epochs 1 --bandwidth 10mbit --kv-store " + store)["epochs"][0];
    EXPECT_GE(epoch["time_s"], epoch["push_bytes"].get<double>() / 2 * 8 / 10e6) << store;
  }
}

TEST_F(DistributedCli, StartsAndSavesAreCountedAndCrossTheEmulatedLink) {
  const auto result = train("run", "--kv-store dist_sync --gc-type 1bit --num-epochs 1 --bandwidth 20mbit");
  const auto& epoch = result["epochs"][0];
  const auto on_the_link = [](double bytes) { return 8 * bytes / 20e6; };
  // The server has none of the state, so all that the file holds has travelled.
  const auto saved = static_cast<double>(fs::file_size(box / "run/resume.safetensors"));
  EXPECT_NEAR(epoch["other_bytes"].get<double>() / saved, 1, 0.05);
  EXPECT_GE(epoch["wall_s"].get<double>() - epoch["time_s"].get<double>(), 0.9 * on_the_link(saved));
  const double both_workers_weights = 2 * sizeof(float) * result["parameters"].get<double>();
  EXPECT_GE(result["startup_bytes"], both_workers_weights);
  EXPECT_GE(result["startup_s"], on_the_link(both_workers_weights));

  ASSERT_EQ(run(box, "trainctl train --resume --output-dir run --num-epochs 2").status, 0);
  const auto resumed = read_json(box / "run/result.json");
  EXPECT_GE(resumed["startup_bytes"], result["startup_bytes"].get<double>() + saved);
  EXPECT_NEAR(resumed["epochs"][1]["other_bytes"].get<double>() / saved, 1, 0.05);
}

TEST_F(DistributedCli, AProjectionHasItsSourcesFiguresAndItsOwnTimes) {
  const std::string flags = "--kv-store dist_allreduce --num-examples 640 --gc-type 2bit ";
  const auto source = train("source", flags);
  const auto projected = train("projected", flags + "--bandwidth 1mbit --project-from source");
  EXPECT_LT(projected["projected"]["steps"], 40);
  EXPECT_FALSE(fs::exists(box / "projected/model.safetensors"));
  for (const int epoch : {0, 1}) {
    const auto& ours = projected["epochs"][epoch];
    EXPECT_EQ(ours["val_loss"], source["epochs"][epoch]["val_loss"]);
    EXPECT_GE(ours["time_s"],
              0.8 * (ours["push_bytes"].get<double>() + ours["pull_bytes"].get<double>()) / 2 * 8 / 1e6);
    EXPECT_GE(ours["wall_s"], ours["time_s"].get<double>() + ours["other_bytes"].get<double>() * 8 / 1e6);
  }
  expect_refusal(small(flags + "--lr 0.5 --project-from source"), "its --lr is 0.1, not 0.5");
  expect_refusal(small(flags + "--project-from projected"), "it is itself projected");
  expect_refusal("trainctl train --resume --output-dir source --bandwidth 1gbit",
                 "cannot resume with --bandwidth 1gbit");
}

TEST_F(Cli, ALinkNeedsAUnitAndSomethingToSend) {
  expect_refusal(small("--kv-store dist_sync --bandwidth 100"), "--bandwidth takes a number with a unit");
  expect_refusal(small("--bandwidth 1gbit"), "--bandwidth is for --kv-store dist_sync");
  expect_refusal(small("--kv-store dist_allreduce -n 1 --bandwidth 1gbit"), "sends nothing");
  expect_refusal(small("--kv-store dist_sync --latency 1ms"), "together with --bandwidth");
}

TEST_F(Cli, ExplainTakesSeveralBandwidths) {
  const Outcome outcome = run(box,
                              "trainctl explain --network resnet8 --step-time 10ms --bandwidth "
                              "10mbit,100gbit --json --gc-type float16 --only-as-typed");
  const auto links = nlohmann::json::parse(outcome.out)["links"];
  ASSERT_EQ(links.size(), 2);
  ASSERT_EQ(links[0]["codecs"].size(), 2);
  EXPECT_NEAR(links[0]["codecs"][1]["speedup"], 2, 0.1);  // Half the bytes, where nothing else counts.
  EXPECT_EQ(links[1]["bandwidth_bits_per_s"], 100e9);
}

}  // namespace
}  // namespace trainctl::testing
