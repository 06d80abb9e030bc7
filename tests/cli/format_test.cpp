#include "lib/checkpoint/safetensors.h"
#include "tests/cli/cli.h"

namespace trainctl::testing {
namespace {

using ::testing::ContainsRegex;

/// The files of fixtures/format-1 were written by the releases that brought their formats. Never write them
/// anew.
class Format1 : public Cli {
 protected:
  Format1() { fs::copy(fixture("format-1"), box.path(), fs::copy_options::recursive); }

  const nlohmann::json recorded = read_json(fixture("format-1/run/result.json"));
};

TEST_F(Format1, Compares) {
  EXPECT_THAT(
      run(box, "trainctl compare run --epochs 1").out,
      ContainsRegex(
          "epoch 1 validation accuracy +8.00%.*bytes a step +15.1 kB.*final validation accuracy +9.00%"));
  EXPECT_THAT(
      run(box, "trainctl compare sweep").out,
      ContainsRegex("mom=0.9 +mom=0\n.*final validation accuracy +12.00% +16.00%.*within noise +baseline"));
}

TEST_F(Format1, EvaluatesToWhatItRecorded) {
  const Outcome outcome = run(box, "trainctl eval run --json");
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const auto now = nlohmann::json::parse(outcome.out);
  EXPECT_EQ(now["accuracy"], recorded["epochs"][1]["val_accuracy"]);
  EXPECT_NEAR(now["loss"], recorded["epochs"][1]["val_loss"], 1e-5);
  EXPECT_EQ(now["per_class"][1]["name"], "ring");
}

TEST_F(Format1, ResumesWithAllOfItsState) {
  ASSERT_EQ(run(box, "trainctl train --resume --output-dir run").status, 0);
  const TensorFile saved_again = read_safetensors(box / "run/resume.safetensors");
  for (const auto& [name, tensor] : read_safetensors(fixture("format-1/run/resume.safetensors")).tensors)
    EXPECT_TRUE(saved_again.tensors.at(name).bytes == tensor.bytes) << name;

  ASSERT_EQ(run(box, "trainctl train --resume --output-dir run --num-epochs 3").status, 0);
  const auto epochs = read_json(box / "run/result.json")["epochs"];
  EXPECT_EQ(epochs.at(1), recorded["epochs"][1]);
  // As the release that wrote the run went on from it.
  EXPECT_NEAR(epochs.at(2)["train_loss"], 2.282213, 1e-4);
  EXPECT_NEAR(epochs.at(2)["val_loss"], 2.317077, 1e-4);
}

TEST_F(Format1, ADamagedCountIsNamedOnResuming) {
  using nlohmann::json;
  const std::pair<std::string, json> damages[] = {
      {"/record/config/bn-group", 0}, {"/record/global_batch_size", 0}, {"/record/best_epoch", 3},
      {"/record/best_epoch", -1},     {"/record/best_epoch", 1.5},      {"/partial/steps", -1},
      {"/partial/steps", 17}};
  for (const auto& [place, value] : damages) {
    TensorFile file = read_safetensors(fixture("format-1/run/resume.safetensors"));
    json saved = json::parse(file.metadata.at("trainctl-resume"));
    saved.at(json::json_pointer(place)) = value;
    file.metadata["trainctl-resume"] = saved.dump();
    write_safetensors(box / "run/resume.safetensors", file);
    expect_refusal("trainctl train --resume --output-dir run --num-epochs 3",
                   fmt::format("resume.safetensors is damaged: its {} is {}.",
                               place.substr(place.rfind('/') + 1), value.dump()));
  }
  EXPECT_EQ(read_json(box / "run/result.json"), recorded);
}

TEST_F(Format1, ASweepKnowsItsFinishedRuns) {
  const Outcome outcome = run(box, "trainctl sweep experiment.json --output-dir sweep");
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.err, HasSubstr("2 already finished"));
}

}  // namespace
}  // namespace trainctl::testing
