#include "tests/launch/lab.h"

namespace trainctl::testing {
namespace {

using ::testing::ContainsRegex;
using ::testing::ElementsAre;

TEST_F(Lab, TheDocsHostfileRunsOverSshBesideDockerBridges) {
  OPEN_LAB("--ssh 3 1gbit", "alpha beta gamma.lab");
  box.write("hosts", from_the_docs("ann@gamma.lab"));
  act("for h in alpha beta gamma.lab; do ip -n $h link add docker0 up type veth peer name inner && "
      "ip -n $h link set inner up && ip -n $h address add 172.17.0.1/16 dev docker0; done");
  // ann may not be allowed into the build's folder.
  act("cp $(command -v trainctl) /run && /run/" +
      lab_job("--kv-store dist_sync -n 3 -H hosts --output-dir far"));
  EXPECT_EQ(read_json(box / "far/result.json")["system"]["hosts"].dump(),
            R"(["alpha","alpha","beta","gamma.lab"])");
  act(lab_job("--kv-store dist_sync -n 3 --output-dir near"));
  EXPECT_TRUE(weights("far") == weights("near"));
}

TEST_F(Lab, WhatIsGivenToMpirunReachesEveryRank) {
  OPEN_LAB("--ssh 2 1gbit", "alpha be_ta");
  // Only with this variable do the workers find the data.
  write_cifar10(box, 10, "shelf/trainctl/cifar-10-batches-bin");
  act(small(
      fmt::format("--dataset cifar10 --kv-store dist_sync -n 1 -H /run/hosts --output-dir run --mpirun-arg "
                  "'-x XDG_CACHE_HOME={} --map-by slot'",
                  box / "shelf")));
  EXPECT_EQ(read_json(box / "run/result.json")["system"]["hosts"].dump(), R"(["alpha","be_ta"])");
}

class SickHosts : public Lab {
 protected:
  /// One fault a host, from the third on.
  void sicken() {
    write_cifar10(box, 10, "data");
    write_cifar10(box, 11, "other");
    box.write("older", "#!/bin/sh\necho trainctl 0.0.9\n");
    act("mkdir empty /run/bin && cp $(command -v trainctl) /run/bin && chmod +x older && on='/run/netlab "
        "--on' && "
        "sed -i /host3/d /run/home/root/.ssh/known_hosts && "
        "$on host4 mount --bind /dev/null /run/ssh/authorized_keys && "
        "$on host5 mount --bind older /run/bin/trainctl && $on host6 mount --bind empty /run/bin && "
        "$on host7 mount --bind empty data && $on host8 mount --bind other data && "
        "ip -n switch link set port9 nomaster && "
        "tc -n switch qdisc change dev port10 root tbf rate 10mbit burst 8kb latency 400ms");
  }
};

TEST_F(SickHosts, AreNamedBeforeTraining) {
  OPEN_LAB("--ssh 10 200mbit");
  sicken();
  for (const auto& [host, message] : {std::pair{"nosuch", "anything on nosuch (ssh: Could not resolve"},
                                      {"host3", "anything on host3 (Host key verification failed"},
                                      {"host4", "host4: Permission denied"},
                                      {"host5", "host5 has trainctl 0.0.9"},
                                      {"host6", "host6 cannot run /run/bin/trainctl"},
                                      {"host7", "on host7: "},
                                      {"host8", "on host8 differs"},
                                      {"host9", "anything on host9"}}) {
    box.write("hosts", fmt::format("host1\n{}\n", host));
    expect_refusal(
        inside("/run/bin/" + small("--data-dir data --kv-store dist_allreduce -H hosts --timeout 20")),
        message);
    EXPECT_THAT(job_processes(), ElementsAre()) << host;
  }
  EXPECT_TRUE(fs::is_empty(box / "runs"));
}

TEST_F(SickHosts, AreEachFoundByTheDoctor) {
  OPEN_LAB("--ssh 10 200mbit");
  sicken();
  const auto troubles = [&](const std::string& flags, int status) {
    const Outcome outcome = run(box, inside("/run/bin/trainctl doctor --json --data-dir data " + flags));
    EXPECT_EQ(outcome.status, status) << outcome.err;
    std::vector<std::string> found;
    for (const auto& finding : nlohmann::json::parse(outcome.out)) {
      if (finding["state"] != "ok")
        found.push_back(fmt::format("{} {} {}", finding.value("host", ""), finding.value("topic", ""),
                                    finding.value("state", "")));
    }
    return found;
  };
  EXPECT_THAT(troubles("-H /run/hosts", 1),
              ElementsAre("host3 login broken", "host4 login broken", "host5 executable broken",
                          "host6 executable broken", "host7 data broken", "host8 data broken",
                          "host9 login broken", "host10 link slow"));
  box.write("crowded", "host1\nhost2 slots=2000");
  EXPECT_THAT(troubles("-H crowded", 0), ElementsAre("host2 cores slow"));
  box.write("two", "host1\nhost2");
  act("ip -n host1 address add 10.88.0.1/24 dev eth0");
  EXPECT_THAT(troubles("-H two --net-interface 10.88.0.0/24", 1), ElementsAre("host2 interface broken"));
  expect_refusal("trainctl doctor --data-dir data", "-H");
}

TEST_F(DistributedCli, OneHostNeedsNoSsh) {
  const Outcome outcome = run(
      box,
      "bash -c " +
          shell_word(
              "mkdir bin && ln -s $(command -v trainctl mpirun prterun prted orted) bin && PATH=$PWD/bin " +
              small("--kv-store dist_sync")));
  EXPECT_EQ(outcome.status, 0) << outcome.err;
}

TEST_F(DistributedCli, ARankThatMpirunBindsToOneCoreSaysSo) {
  if (trimmed(run(box, "nproc").out) == "1") GTEST_SKIP() << "there is one core";
  const auto errors = [&](const std::string& binding) {
    return run(box, fmt::format("mpirun --allow-run-as-root --bind-to {} -n 1 {}", binding,
                                small("--kv-store dist_allreduce")))
        .err;
  };
  EXPECT_THAT(errors("hwthread --use-hwthread-cpus"),
              ContainsRegex("rank 0 on .* is bound to one core.*--bind-to none"));
  EXPECT_THAT(errors("none"), ::testing::AllOf(HasSubstr("epoch 2/2"), Not(HasSubstr("bound to one"))));
}

TEST_F(DistributedCli, MinWorkersIsRefusedWhereItCouldDoNothing) {
  box.write("hosts", "localhost slots=3");
  const std::string restarts = "--kv-store dist_allreduce -n 3 -H hosts --max-restarts 1 ";
  expect_refusal(small("--kv-store dist_sync --min-workers 1 --max-restarts 1"),
                 "needs -H and --max-restarts");
  expect_refusal(small(restarts + "--min-workers 4"), "--min-workers 4 is more than the 3");
  expect_refusal(small(restarts + "--min-workers 1 --gc-type 1bit"), "--min-workers 1 is too few");
  expect_refusal(small(restarts + "--min-workers 2 --shard-skew 1"), "--shard-skew");
}

}  // namespace
}  // namespace trainctl::testing
