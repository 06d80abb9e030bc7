#include "lib/training/checkpoint/safetensors.h"
#include "tests/launch/lab.h"

namespace trainctl::testing {
namespace {

constexpr const char* kMuchState =
    "--gc-type 1bit --gc-pull requantize --optimizer adam --sync-every 2 -n 3 ";

std::vector<fs::path> kept_files_under(const fs::path& folder) {
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.path().parent_path().filename().string().starts_with("kept-")) files.push_back(entry);
  }
  std::ranges::sort(files);
  return files;
}

class SmallSaves : public DistributedCli {
 protected:
  static constexpr const char* kOnALink = "--bandwidth 1gbit --lr-step-epochs 9 ";
  Outcome resume(const std::string& folder, const std::string& flags = "") {
    return run(box, "trainctl train --resume --num-epochs 3 --output-dir " + folder + " " + flags);
  }
};

TEST_F(SmallSaves, OnlyTheModelTravelsAndTheResumeIsExact) {
  for (const std::string store : {"dist_sync", "dist_allreduce"}) {
    SCOPED_TRACE(store);
    const std::string flags = kMuchState + ("--kv-store " + store + " ");
    const auto result = train(store, flags + kOnALink);
    const double model = sizeof(float) * result["parameters"].get<double>();
    EXPECT_NEAR(result["epochs"][1]["other_bytes"].get<double>() / model, store == "dist_sync" ? 1 : 0, 0.1);
    EXPECT_EQ(kept_files_under(box / store).size(), store == "dist_sync" ? 3 : 2);  // Of the last save alone.

    ASSERT_EQ(run(box, fmt::format("cp -r {0} {0}-copy", store)).status, 0);
    const Outcome outcome = resume(store + "-copy");
    EXPECT_EQ(outcome.status, 0);
    EXPECT_THAT(outcome.err, Not(HasSubstr("inexact")));
    train(store + "-whole", flags + "--num-epochs 3 --lr-step-epochs 9");
    EXPECT_TRUE(weights(store + "-copy") == weights(store + "-whole"));
    EXPECT_THAT(kept_files_under(box / (store + "-whole")), ::testing::IsEmpty());
  }
}

TEST_F(SmallSaves, AreWholeWhereTheStepsSendTenTimesAsMuch) {
  train("run", kOnALink + std::string("--kv-store dist_sync --num-examples 160"));
  EXPECT_THAT(kept_files_under(box / "run"), ::testing::IsEmpty());
  EXPECT_TRUE(read_safetensors(box / "run/resume.safetensors").tensors.contains("optimizer/fc.bias"));
}

TEST_F(SmallSaves, AStateThatIsMissingStaleOrDamagedIsNamed) {
  const std::string flags = kMuchState + std::string(kOnALink) + "--kv-store dist_allreduce ";
  train("run", flags + "--num-epochs 1");
  const fs::path earlier = kept_files_under(box / "run").back();
  const std::string of_the_first_epoch = read_text(earlier);
  ASSERT_EQ(run(box, "trainctl train --resume --num-epochs 2 --output-dir run").status, 0);
  const fs::path file = kept_files_under(box / "run").back();

  fs::resize_file(file, 100);
  expect_refusal("trainctl train --resume --num-epochs 3 --output-dir run", file.filename());
  fs::remove(file);
  box.write(fs::relative(earlier, box.path()), of_the_first_epoch);
  const Outcome outcome = resume("run");
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.err, HasSubstr("no host of this job has the state that rank 2 kept"));
  EXPECT_EQ(read_json(box / "run/result.json")["epochs"].size(), 3);
}

TEST_F(SmallSaves, AResumeDeletesNothingThatALinkInItsFolderLeadsTo) {
  train("run", kMuchState + std::string(kOnALink) + "--kv-store dist_allreduce --num-epochs 1");
  const fs::path kept = kept_files_under(box / "run").front().parent_path();
  fs::rename(kept, box / "elsewhere");
  fs::create_directory_symlink(box / "elsewhere", kept);
  box.write("elsewhere/thesis.tex", "");
  EXPECT_EQ(resume("run").status, 0);
  EXPECT_TRUE(fs::exists(box / "elsewhere/thesis.tex"));
  EXPECT_FALSE(fs::is_symlink(kept));
}

TEST_F(SmallSaves, AProjectionLeavesOutWhatATrainedRunWouldKeep) {
  const std::string flags = kMuchState + std::string("--kv-store dist_sync --lr-step-epochs 9 ");
  const auto bytes_of_run = [&](const std::string& folder, const std::string& more) {
    return train(folder, flags + more)["epochs"][1]["other_bytes"].get<double>();
  };
  const double whole = bytes_of_run("source", "");
  const double trained = bytes_of_run("trained", kOnALink);
  EXPECT_GT(whole, 5 * trained);
  EXPECT_NEAR(bytes_of_run("projected", kOnALink + std::string("--project-from source")) / trained, 1, 0.02);
}

TEST_F(Lab, RanksKeepTheirStateOnTheirOwnHosts) {
  OPEN_LAB("--ssh 3 1gbit");
  const std::string flags = kMuchState + std::string("--kv-store dist_allreduce --lr-step-epochs 9 ");
  act(lab_job(flags + "--num-epochs 2 -H /run/hosts --output-dir run"));
  EXPECT_THAT(kept_files_under(box / "run"), ::testing::IsEmpty());
  // A copy leaves the files alone, so the original is exact too.
  act("cp -r run copy");
  ASSERT_EQ(run(box, lab_job(flags + "--num-epochs 3 --output-dir whole")).status, 0);
  for (const std::string folder : {"copy", "run"}) {
    act("trainctl train --resume --num-epochs 3 --output-dir " + folder);
    EXPECT_TRUE(weights(folder) == weights("whole")) << folder;
  }
  const auto result = read_json(box / "run/result.json");
  EXPECT_LT(result["epochs"][1]["other_bytes"], result["parameters"]);
}

}  // namespace
}  // namespace trainctl::testing
