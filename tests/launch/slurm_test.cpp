#include <thread>

#include "tests/launch/lab.h"

namespace trainctl::testing {
namespace {

TEST_F(Lab, TheDocsSlurmScriptSavesAtItsTimeLimitAndIsRequeued) {
  OPEN_LAB("--slurm 4 10mbit");
  box.write("train.sh", from_the_docs("#SBATCH"));
  // Slurm looks at time limits every half minute, and on these links the job takes longer.
  const std::string job = lab_job("--kv-store dist_sync --num-epochs 8 --timeout 60");
  act("sbatch train.sh run " + job.substr(job.find("--")));
  const auto await = [&](const std::string& condition) {
    return eventually([&] {
      std::this_thread::sleep_for(std::chrono::milliseconds(300));
      return run(box, inside(condition)).status == 0;
    });
  };
  ASSERT_TRUE(await("test -e run/result.json")) << act("cat slurm-1.out");
  EXPECT_THAT(act("scontrol show step 1.0"), HasSubstr("CPUs=64 "));
  act("scontrol update job 1 TimeLimit=2");
  ASSERT_TRUE(await("scontrol show job 1 | grep -q Restarts=1")) << act("cat slurm-1.out");
  EXPECT_EQ(read_json(box / "run/result.json")["status"], "interrupted");
  act("for i in 1 2 3 4; do tc -n switch qdisc del dev port$i root; tc -n host$i qdisc del dev eth0 root; "
      "done; "
      "scontrol update job 1 TimeLimit=60");
  ASSERT_TRUE(await("scontrol show job 1 | grep -q JobState=COMPLETED")) << act("cat slurm-1.out");
  EXPECT_THAT(act("cat slurm-1.out"), ::testing::ContainsRegex("interrupted after step.*resuming after"));
  EXPECT_EQ(read_json(box / "run/result.json")["system"]["hosts"].dump(),
            R"(["host1","host2","host3","host4"])");
  ASSERT_EQ(run(box, job + " -n 3 --output-dir whole").status, 0);
  EXPECT_TRUE(weights("run") == weights("whole"));
}

TEST_F(Lab, SrunWithoutPmixIsRefusedAndItsShellLaunchesAsUsual) {
  OPEN_LAB("--slurm 2 1gbit");
  const std::string job = lab_job("--kv-store dist_allreduce --output-dir ");
  const Outcome plain = run(box, inside("srun -N2 " + job + "plain"));
  EXPECT_EQ(plain.status, 2);
  EXPECT_THAT(plain.err, HasSubstr("--mpi=pmix"));
  EXPECT_FALSE(fs::exists(box / "plain"));
  for (const char* pmi : {"pmi2", "pmix"}) {
    const std::string shell =
        fmt::format("srun -N2 --mpi={0} --pty bash -c 'test $SLURM_PROCID != 0 || {1}{0}'", pmi, job);
    act(fmt::format("sleep 300 | (script -qec {} /dev/null; status=$?; pkill -f '^sleep 300'; exit $status)",
                    shell_word(shell)));
    EXPECT_EQ(read_json(box / fmt::format("{}/result.json", pmi))["system"]["hosts"].size(), 2);
  }
}

}  // namespace
}  // namespace trainctl::testing
