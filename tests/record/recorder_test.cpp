#include "lib/training/record/recorder.h"

#include <gmock/gmock.h>

#include "tests/support/jobs.h"

namespace trainctl::testing {
namespace {

using ::testing::HasSubstr;

/// A run of 300 epochs whose reports and weights are made up.
class Recording : public ::testing::Test {
 protected:
  void SetUp() override {
    const DataSummary data{
        .name = "shapes", .train_examples = 8, .val_examples = 100, .class_names = {"a", "b"}};
    RunConfig config = resolve(
        typed_options("--network resnet8 --batch-size 8 --num-epochs 300 --save-period 70 --output-dir " +
                      box / "run"),
        {.data = data});
    config.layout.num_gpus = gpus;
    graph = build_model(config.model.spec);
    recorder.emplace(RunFolder::create(config), config, graph, data,
                     Json{{"devices", {"cpu"}}, {"threads", 1}}, std::nullopt);
    recorder->begin({}, state_of(0), {});
  }

  Snapshot state_of(float weight) const {
    ModelState model = ModelState::initial(graph, 0);
    std::fill(model.weights.begin(), model.weights.end(), weight);
    return Snapshot::of_model(model);
  }
  static EpochReport report(double correct = 1) {
    return {.train = {1, 1, 1, 8}, .val = {1, correct, correct, 100}, .steps = 1, .seconds = 1};
  }
  /// Every weight is the number of its epoch.
  void run_to(int last) {
    for (int epoch = recorder->next().epoch; epoch <= last; ++epoch)
      recorder->epoch(report(epoch == kBest ? 50 : 1), {}, {state_of(static_cast<float>(epoch))});
  }
  float epoch_in(const std::string& file) const {
    return read_safetensors(box / ("run/" + file)).tensors.at("fc.weight").floats().front();
  }
  size_t epochs_recorded() const { return read_json(box / "run/result.json")["epochs"].size(); }

  static constexpr int kBest = 150;
  int gpus = 0;
  Sandbox box;
  Graph graph;
  std::optional<Recorder> recorder;
};

TEST_F(Recording, ManyShortEpochsAreNotEachSavedAndNothingIsLost) {
  size_t saves = 0;
  for (size_t epoch = 1; epoch <= 300; ++epoch) {
    run_to(static_cast<int>(epoch));
    if (epochs_recorded() == epoch) ++saves;
    if (epoch <= 100 || epoch == kBest) {
      ASSERT_EQ(read_saved_run(box / "run").record["epochs"].size(), epoch);
    }
  }
  EXPECT_LT(saves, 200);
  EXPECT_EQ(read_saved_run(box / "run").record["epochs"].size(), 300);
  EXPECT_EQ(epoch_in(kModelFile), 300);
  EXPECT_EQ(epoch_in(kBestFile), kBest);
  for (const int epoch : {70, 140, 210, 280})
    EXPECT_EQ(epoch_in(fmt::format("epoch-{:04}.safetensors", epoch)), epoch);
}

TEST_F(Recording, AnInterruptionLeavesTheLastWholeEpochsModel) {
  run_to(110);
  recorder->interrupted(report(), {state_of(110.5)});
  EXPECT_EQ(epochs_recorded(), 110);
  EXPECT_EQ(epoch_in(kModelFile), 110);
}

TEST_F(Recording, SoDoesAFailure) {
  run_to(110);
  recorder->failed(Error(kExitFailure, "a rank was lost"));
  EXPECT_EQ(epochs_recorded(), 110);
  EXPECT_EQ(epoch_in(kModelFile), 110);
}

class RecordingOnGpus : public Recording {
 protected:
  RecordingOnGpus() { gpus = 1; }
};

TEST_F(RecordingOnGpus, EachSaveIsWholeBeforeTheNextAndBeforeAnInterruptionEnds) {
  for (int epoch = 1; epoch <= 4; ++epoch) {
    run_to(epoch);
    EXPECT_GE(epochs_recorded(), epoch - 1);
  }
  recorder->interrupted(report(), {state_of(4.5)});
  EXPECT_EQ(epoch_in(kModelFile), 4);
  EXPECT_EQ(read_saved_run(box / "run").partial.steps, 1);
  EXPECT_EQ(read_json(box / "run/result.json")["status"], "interrupted");
}

TEST_F(RecordingOnGpus, TrainingGoesOnBesideASaveAndStopsIfThatFails) {
  fs::create_directories(box / "run/model.safetensors/in the way");
  EXPECT_NO_THROW(run_to(1));
  EXPECT_THAT([&] { recorder->settle(); }, ::testing::ThrowsMessage<Error>(HasSubstr("model.safetensors")));
}

TEST_F(Recording, NothingNonFiniteIsSaved) {
  run_to(1);
  const std::string saved = read_text(box / "run/resume.safetensors");
  EpochReport bad_loss = report();
  bad_loss.train.loss = NAN;
  using ::testing::ThrowsMessage;
  EXPECT_THAT([&] { recorder->epoch(report(), {}, {state_of(INFINITY)}); },
              ThrowsMessage<Error>(HasSubstr("non-finite weights")));
  EXPECT_THAT([&] { recorder->epoch(bad_loss, {}, {state_of(2)}); },
              ThrowsMessage<Error>(HasSubstr("training loss")));
  EXPECT_THAT([&] { recorder->interrupted(report(), {state_of(NAN)}); },
              ThrowsMessage<Error>(HasSubstr("non-finite weights")));
  EXPECT_TRUE(read_text(box / "run/resume.safetensors") == saved);
  EXPECT_EQ(epoch_in(kModelFile), 1);
}

}  // namespace
}  // namespace trainctl::testing
