#include <gmock/gmock.h>

#include <atomic>
#include <csignal>

#include "lib/training/config/recorded.h"
#include "tests/support/backends.h"
#include "tests/support/jobs.h"
#include "tests/support/photos.h"

namespace trainctl::testing {
namespace {

using ::testing::HasSubstr;

class FineTuning : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    SKIP_WITHOUT(GetParam());
    write_classes(box, "photos/train", {14, 6, 3, 2});
    write_classes(box, "photos/val", {3, 3, 3, 3});
    write_safetensors(box / "given.safetensors", foreign_weights({"resnet8"}));
  }
  std::string start() const {
    return fmt::format("--data-dir {} --init-weights {} --image-shape 3,8,8 --pad-size 0 ", box / "photos",
                       box / "given.safetensors");
  }
  nlohmann::json train(const std::string& folder, const std::string& flags) {
    return train_in_process(box, folder, GetParam(), start() + flags);
  }
  fs::path model(const std::string& folder) const { return box.path() / folder / "model.safetensors"; }
  static std::string two_devices() { return GetParam() == "gpu" ? "--gpus 0,0 " : "--cpu-replicas 2 "; }

  Sandbox box;
};

TEST_P(FineTuning, TheRecipeLearnsRareClassesAndGivesOneResultOnEveryLayout) {
  const auto one = train("one", "--num-epochs 2");
  EXPECT_EQ(one["config"]["recipe"], "fine-tune");
  EXPECT_EQ(one["config"]["class-weights"], "balanced");
  EXPECT_EQ(one["epochs"][1]["val_balanced_accuracy"], 1);
  EXPECT_FALSE(one.contains("warning"));
  int index = 0;
  for (const std::string& layout :
       {two_devices() + "--accumulate 2", std::string("--kv-store dist_sync -s 2"),
        two_devices() + "--kv-store dist_allreduce"}) {
    const std::string name = std::to_string(++index);
    const auto result = train(name, "--num-epochs 2 " + layout);
    EXPECT_NEAR(result["epochs"][1]["train_loss"], one["epochs"][1]["train_loss"], kLayoutTolerance)
        << layout;
    EXPECT_EQ(result["epochs"][1]["val_balanced_accuracy"], 1) << layout;
  }
}

TEST_P(FineTuning, FrozenStagesStayAsTheyAreUnderEveryStoreAndCodec) {
  const TensorFile given = read_safetensors(box / "given.safetensors");
  int index = 0;
  for (const std::string& layout :
       {std::string(), two_devices() + "--gc-type topk", std::string("--kv-store dist_sync --gc-type 1bit"),
        std::string("--kv-store dist_allreduce --gc-type powersgd"),
        std::string("--kv-store dist_async -s 2")}) {
    const std::string name = std::to_string(++index);
    train(name, "--num-epochs 1 --freeze 2 --freeze-statistics 0 --wd 0.5 " + layout);
    const TensorFile tuned = read_safetensors(model(name));
    for (const auto& [tensor, values] : given.tensors) {
      const bool is_frozen = tensor.starts_with("conv1.") || tensor.starts_with("layer1.");
      if (!is_frozen && tensor.ends_with("bias")) continue;  // They do not decay, and top-k may send none.
      EXPECT_EQ(tuned.tensors.at(tensor).bytes == values.bytes, is_frozen) << tensor << ' ' << layout;
    }
  }
}

TEST_P(FineTuning, AFrozenBodySendsOnlyTheClassifier) {
  const auto result = train("run", "--num-epochs 1 --freeze body --kv-store dist_sync");
  // Two workers, three steps, and 4 x 65 floats with their padding and a header.
  EXPECT_GT(result["epochs"][0]["push_bytes"], 2 * 3 * 4 * 260);
  EXPECT_LT(result["epochs"][0]["push_bytes"], 2 * 3 * 4 * 300);
}

TEST_P(FineTuning, OneAsynchronousWorkerTakesTheSameStepsAsOneAlone) {
  const std::string flags =
      "--num-epochs 1 --lr 0.0003 --recipe fine-tune --wd 9 --body-lr-factor 0.5,0,0.2,1 ";
  train("alone", flags);
  train("async", flags + "--kv-store dist_async -n 1 -s 2");
  EXPECT_LT(largest_difference(model("alone"), model("async")), 1e-5);
}

TEST_P(FineTuning, ResumesExactlyWithACodec) {
  const auto whole = train("whole", two_devices() + "--gc-type 1bit --freeze 2 --num-epochs 3");
  std::atomic<int> polls = 0;
  EXPECT_EQ(run_in_process(start() + two_devices() +
                               "--gc-type 1bit --freeze 2 --num-epochs 3 --output-dir " + box / "cut",
                           hardware_of(GetParam()), [&] { return ++polls > 4 ? SIGINT : 0; }),
            128 + SIGINT);
  const auto resumed = train_in_process(box, "cut", GetParam(), "--resume");
  EXPECT_EQ(resumed["config"]["lr"], whole["config"]["lr"]);
  EXPECT_EQ(largest_difference(model("whole"), model("cut")), 0);
}

TEST_P(FineTuning, AFitAloneGivesOneModelAndOneTestScoreOnEveryLayout) {
  write_classes(box, "photos/test", {2, 2, 2, 1});
  box.write("photos/test/owl/wrong.ppm", tinted_ppm(0, 99));
  const std::string flags = fmt::format("--data-dir {} --init-weights {} --image-shape 3,8,8 --freeze all ",
                                        box / "photos", box / "given.safetensors");
  const auto one = train_in_process(box, "one", GetParam(), flags);
  EXPECT_EQ(one["epochs"][0]["val_accuracy"], 1);
  EXPECT_EQ(one["test_accuracy"], 7 / 8.0);
  const TensorFile fitted = read_safetensors(model("one"));
  for (const auto& [name, tensor] : read_safetensors(box / "given.safetensors").tensors)
    EXPECT_EQ(fitted.tensors.at(name).bytes == tensor.bytes, !name.starts_with("fc.")) << name;
  int index = 0;
  for (const std::string& layout :
       {two_devices(), std::string("--kv-store dist_sync"), std::string("--kv-store dist_allreduce -n 3")}) {
    const std::string name = std::to_string(++index);
    const auto result = train_in_process(box, name, GetParam(), flags + layout);
    EXPECT_EQ(result["test_accuracy"], 7 / 8.0) << layout;
    EXPECT_NEAR(result["epochs"][0]["val_loss"], one["epochs"][0]["val_loss"], 1e-3) << layout;
  }
  std::atomic<int> polls = 0;
  EXPECT_EQ(run_in_process(flags + "--output-dir " + box / "cut", hardware_of(GetParam()),
                           [&] { return ++polls > 4 ? SIGINT : 0; }),
            128 + SIGINT);
  EXPECT_EQ(train_in_process(box, "cut", GetParam(), "--resume")["temperature"], one["temperature"]);
  EXPECT_EQ(largest_difference(model("one"), model("cut")), 0);
}

INSTANTIATE_TEST_SUITE_P(EveryBackEnd, FineTuning, ::testing::Values("cpu", "gpu"),
                         [](const auto& info) { return info.param; });

RunConfig planned(const std::string& flags, const std::vector<int64_t>& counts = {100, 100},
                  int given_classes = 1000, const std::string& network = "resnet18") {
  DataSummary data{.name = "folder", .val_examples = 20, .streams = true, .class_counts = counts};
  for (const int64_t count : counts) {
    data.train_examples += count;
    data.class_names.push_back(std::to_string(data.class_names.size()));
  }
  const ModelCard card{{network, given_classes, kLargeImage}, Normalization::usual_for(kLargeImage)};
  return resolve(typed_options("--init-weights w " + flags), {.weights = card, .data = data});
}

TEST(Recipe, IsTakenForAnyWeightsUnlessARateIsTyped) {
  EXPECT_EQ(planned("").tuning.recipe, Recipe::fine_tune);
  EXPECT_EQ(planned("--recipe fine-tune", {9, 9}, 2).tuning.recipe, Recipe::fine_tune);
  EXPECT_EQ(planned("", {9, 9}, 2).tuning.recipe, Recipe::fine_tune);
  EXPECT_EQ(planned("--optimizer sgd").optimizer.schedule.base_rate, 0.01);
  for (const char* flags : {"--lr 0.1", "--lr-base-batch 128", "--recipe none"}) {
    const RunConfig c = planned(flags);
    EXPECT_EQ(std::tuple(c.optimizer.rule.kind, c.optimizer.schedule.base_rate, c.layout.global_batch,
                         c.optimizer.schedule.epochs, c.data.augmentation.crop_scale[0],
                         c.tuning.fits_classifier, c.tuning.freezes_statistics),
              std::tuple(OptimizerKind::sgd, 0.1, 128, 10, 0.08, false, false))
        << flags;
  }
  EXPECT_THAT(
      refusal_of([] {
        resolve(typed_options("--recipe fine-tune"), {.data = DataSummary{"shapes", 500, 5, {"a", "b"}}});
      }),
      HasSubstr("Add --init-weights"));
}

TEST(Recipe, FollowsTheDatasSizeAndBalance) {
  EXPECT_EQ(planned("").optimizer.class_weighting, "none");
  EXPECT_THAT(planned("", {150, 50}).optimizer.class_weights,
              ::testing::ElementsAre(::testing::FloatEq(2 / 3.0F), 2));
  EXPECT_EQ(planned("", {2, 3}).layout.global_batch, 5);
  EXPECT_GT(planned("", {19, 19}).optimizer.schedule.epochs, planned("").optimizer.schedule.epochs);
  EXPECT_GT(planned("", {9000, 9000}).layout.global_batch, planned("").layout.global_batch);
}

TEST(Recipe, FollowsTheBackboneAndFitsAloneUnlessAFlagAsksForSteps) {
  const auto frozen = [](const std::string& network, int64_t count, const std::string& flags = "") {
    const RunConfig c = planned(flags, {count, count}, 1000, network);
    build_graph(c);
    return c.tuning.freeze;
  };
  for (const auto& [network, with_few, with_more] : {std::tuple{"resnet18", "3", "3"},
                                                     {"convnext_atto", "3", "3"},
                                                     {"dinov2-small", "all", "10"},
                                                     {"mobilenetv3_small_100", "all", "4"},
                                                     {"efficientnet_b0", "all", "5"},
                                                     {"vit_tiny_patch16_224", "all", "8"},
                                                     {"densenet121", "none", "none"}}) {
    EXPECT_EQ(frozen(network, 5), "all") << network;
    EXPECT_EQ(frozen(network, 30), with_few) << network;
    EXPECT_EQ(frozen(network, 300), with_more) << network;
    EXPECT_EQ(frozen(network, 30, "--num-epochs 3"), with_more) << network;
    EXPECT_EQ(frozen(network, 3000), "none") << network;
  }
}

TEST(Recipe, GivesWayToEveryOtherFlag) {
  for (const auto& [key, text, value] :
       std::vector<std::tuple<std::string, std::string, Json>>{{"num-epochs", "3", 3},
                                                               {"batch-size", "50", 50},
                                                               {"device-batch-size", "5", 5},
                                                               {"mom", "0.5", 0.5},
                                                               {"wd", "0", 0},
                                                               {"lr-step-epochs", "2", Json::array({2})},
                                                               {"lr-factor", "0.5", 0.5},
                                                               {"lr-schedule", "step", "step"},
                                                               {"accumulate", "4", 4},
                                                               {"cpu-replicas", "32", 32},
                                                               {"patience", "2", 2},
                                                               {"random-crop", "0", false},
                                                               {"warmup-epochs", "0", 0},
                                                               {"class-weights", "1,2", "1,2"},
                                                               {"crop-scale", "0.2,0.9", {0.2, 0.9}},
                                                               {"label-smoothing", "0", 0}}) {
    RunConfig c = planned(fmt::format("--{} {}", key, text));
    EXPECT_EQ(c.tuning.recipe, Recipe::fine_tune) << key;
    EXPECT_EQ(config_of(c)[key], value) << key;
  }
}

TEST(Recipe, BadFlagsNameTheRemedy) {
  for (const auto& [flags, message] : {std::pair{"--class-weights 1,2,3", "3 numbers for 2 classes"},
                                       {"--class-weights 0,0", "all 0"},
                                       {"--bn-group 4", "give --freeze-statistics 0"},
                                       {"--class-weights balance", "Did you mean balanced"},
                                       {"--class-weights 1,nan", "takes balanced"},
                                       {"--freeze 6", "stem, layer1, layer2, layer3, layer4"},
                                       {"--freeze 1.5", "Use 1 to 5"},
                                       {"--body-lr-factor 1,2", "one for each stage"},
                                       {"--crop-scale 0.9,0.5", "least share"},
                                       {"--val-fraction 0.2", "this has one"}}) {
    const std::string typed = flags;
    EXPECT_THAT(refusal_of([&] { build_graph(planned(typed)); }), HasSubstr(message));
  }
}

}  // namespace
}  // namespace trainctl::testing
