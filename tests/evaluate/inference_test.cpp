#include "lib/training/checkpoint/checkpoint.h"
#include "lib/training/checkpoint/safetensors.h"
#include "models/zoo.h"
#include "tests/support/cli.h"

namespace trainctl::testing {
namespace {

nlohmann::json json_from(const Sandbox& box, const std::string& command) {
  const Outcome outcome = run(box, command);
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  return nlohmann::json::parse(outcome.out);
}

TEST_F(Cli, EvalNeedsNoFlagToRepeatARunsValidation) {
  write_class_folders(box, 40);
  // The built-in set, folders with val/, and a split.
  for (const auto& [folder, flags] : {std::pair{"a", "--seed 5"},
                                      {"b", "--data-dir photos --rgb-mean 9,9,9"},
                                      {"c", "--data-dir photos/train --seed 3"}}) {
    const auto result =
        train(folder, fmt::format("{} --top-k 2 --network densenet10 --growth-rate 5 --dropout 0.1", flags));
    const auto summary =
        json_from(box, fmt::format("env -C {} trainctl eval model.safetensors --json --top-k 2", folder));
    const nlohmann::json& last = result["epochs"].back();
    EXPECT_EQ(summary["examples"], last["val_examples"]);
    EXPECT_EQ(summary["accuracy"], last["val_accuracy"]);
    EXPECT_EQ(summary["top_k_accuracy"], last["val_top_k_accuracy"]);
    EXPECT_NEAR(summary["loss"], last["val_loss"], 1e-4);
  }
  EXPECT_THAT(run(box, "trainctl eval a").out, ::testing::ContainsRegex("class +images +accuracy +as 0"));
  expect_refusal("trainctl eval a --data-dir photos", "a class, 0, that the checkpoint's 10 do not include");
}

TEST_F(Cli, OnlyTheLastEpochAveragesViewsAndEvalTakesTheRuns) {
  const auto plain = train("plain", "")["epochs"];
  const auto six = train("six", "--tta 2")["epochs"];
  EXPECT_EQ(six[0]["val_loss"], plain[0]["val_loss"]);
  EXPECT_GT(std::abs(six[1]["val_loss"].get<double>() - plain[1]["val_loss"].get<double>()), 1e-4);
  EXPECT_NEAR(json_from(box, "trainctl eval six/model.safetensors --json")["loss"], six[1]["val_loss"], 1e-5);
  EXPECT_NEAR(json_from(box, "trainctl eval six/model.safetensors --json --tta 0")["loss"],
              plain[1]["val_loss"], 1e-5);
  std::string image = made_up_ppm(1, 32);
  box.write("a.ppm", image);
  for (auto row = image.end() - 3072; row != image.end(); row += 96) {
    for (ptrdiff_t x = 0; x < 16; ++x) std::swap_ranges(row + 3 * x, row + 3 * x + 3, row + 3 * (31 - x));
  }
  box.write("b.ppm", image);
  const auto one = json_from(box, "trainctl predict plain a.ppm b.ppm --json");
  EXPECT_NEAR(json_from(box, "trainctl predict plain a.ppm --json --tta 1")[0]["logits"][0],
              (one[0]["logits"][0].get<double>() + one[1]["logits"][0].get<double>()) / 2, 1e-6);
}

TEST_F(Cli, PredictAgreesWithEvalsConfusionMatrix) {
  write_class_folders(box, 40);
  train("run", "--data-dir photos --num-epochs 12 --lr 0.05");
  fs::remove_all(box / "photos/train/0");  // What is left must be matched by name, not by position.
  const auto summary = json_from(box, "trainctl eval run --data-dir photos/train --json");
  std::vector<std::vector<int>> matrix(4, std::vector<int>(4));
  for (const auto& result : json_from(box, "trainctl predict run photos/train/*/* --json --batch-size 4")) {
    ++matrix[std::stoi(result["image"].get<std::string>().substr(13))]
            [std::stoi(result["class"].get<std::string>())];
    EXPECT_GE(result["probability"], result["top"][1]["probability"]);
  }
  EXPECT_EQ(summary["confusion_matrix"], matrix);
  EXPECT_EQ(summary["examples"], 15);
  EXPECT_TRUE(summary["per_class"][0]["accuracy"].is_null());
  EXPECT_DOUBLE_EQ(summary["per_class"][2]["accuracy"], matrix[2][2] / 5.0);
  EXPECT_THAT(run(box, "trainctl predict run photos/val/0/20.ppm").out,
              ::testing::MatchesRegex("photos/val/0/20.ppm:(  [0-3] [0-9.]+%){3}\n"));
  expect_refusal("trainctl predict run photos/val/0/20.ppm run/result.json",
                 "result.json: it is not an image");
}

TEST_F(Cli, TheBestEpochAndEveryNthAreKept) {
  const auto result = train("run", "--num-epochs 50 --patience 3 --save-period 2 --lr 0.3");
  const int best = result["best_epoch"];
  ASSERT_EQ(result["epochs"].size(), best + 3);
  EXPECT_EQ(result["status"], "finished");
  for (const auto& epoch : result["epochs"])
    EXPECT_LE(epoch["val_accuracy"], result["epochs"][best - 1]["val_accuracy"]);
  for (const auto& [file, epoch] : {std::pair{"best", best}, {"epoch-0002", 2}}) {
    EXPECT_NEAR(json_from(box, fmt::format("trainctl eval run/{}.safetensors --json", file))["loss"],
                result["epochs"][epoch - 1]["val_loss"], 1e-4);
  }
  EXPECT_FALSE(fs::exists(box / "run/epoch-0003.safetensors"));
}

TEST_F(Cli, OfEqualEpochsTheFirstIsBest) {
  const auto result = train("run", "--network squeezenet1.1 --lr 0 --num-examples 8 --num-epochs 3");
  EXPECT_EQ(result["epochs"][2]["val_accuracy"], result["epochs"][0]["val_accuracy"]);
  EXPECT_EQ(result["best_epoch"], 1);
}

TEST_F(DistributedCli, ForeignWeightsChooseTheModelAndGetANewClassifier) {
  const Graph graph = build_model({"squeezenet1.1", 1000, kLargeImage});
  TensorFile file = to_tensors(graph, ModelState::initial(graph, 7));
  file.tensors["features.1.num_batches_tracked"] = {"I64", {}, Bytes(8)};
  write_safetensors(box / "published.safetensors", file);
  write_class_folders(box, 40);
  const std::string command =
      "trainctl train --init-weights published.safetensors --data-dir photos --num-examples 4 --batch-size 2 "
      "--num-epochs 1 --lr 0 ";
  const Outcome outcome = run(box, command + "--kv-store dist_sync --gc-type 1bit --output-dir run");
  EXPECT_THAT(outcome.err,
              HasSubstr("has 1000 outputs for other classes, so it is replaced by a new one with 4"));
  const auto config = read_json(box / "run/result.json")["config"];
  EXPECT_EQ(config["network"], "squeezenet1.1");
  EXPECT_EQ(config["image-shape"], nlohmann::json({3, 224, 224}));
  EXPECT_DOUBLE_EQ(config["rgb-mean"][0], 0.485 * 255);
  EXPECT_EQ(read_safetensors(box / "run/model.safetensors").tensors.at("features.0.weight").bytes,
            file.tensors.at("features.0.weight").bytes);
  expect_refusal(command + "--network squeezenet1.0", "features.0.weight has shape [64, 3, 3, 3]");
}

TEST_F(Cli, AModelThatCannotFitIsRefusedWithABatchThatWould) {
  const Outcome outcome =
      run(box, "trainctl train --network resnet152 --image-shape 3,1024,1024 --batch-size 5000");
  EXPECT_EQ(outcome.status, 2);
  EXPECT_THAT(outcome.err,
              ::testing::ContainsRegex(
                  "need [0-9.]+ TB of memory.*(--batch-size [0-9]+ would fit|smaller --network)"));
}

TEST_F(Cli, ModelsListsAndDescribes) {
  EXPECT_THAT(run(box, "trainctl models").out,
              ::testing::ContainsRegex("resnet50 +3x224x224 +1000 +25,557,032 +8,178"));
  const std::string out = run(box, "trainctl models densenet --batch-size 64").out;
  EXPECT_THAT(out, ::testing::ContainsRegex("features.conv0 +conv 3x3 +24x32x32 +648 +1,327,104"));
  EXPECT_THAT(out, HasSubstr("769,162 parameters"));
  EXPECT_THAT(out, HasSubstr("for --freeze: 1 stem, 2 "));
  EXPECT_THAT(out, HasSubstr("planned memory at batch 64"));
  expect_refusal("trainctl models vgg", "not in the zoo");
}

TEST_F(Cli, DataCheckListsEveryProblem) {
  write_class_folders(box, 8);
  const Outcome clean = run(box, "trainctl data check photos");
  EXPECT_EQ(clean.status, 0);
  EXPECT_THAT(clean.out, HasSubstr("4 classes, 20 training and 4 validation images"));
  box.write("photos/train/1/a.jpg", "");
  box.write("photos/val/3/b.webp", read_text(fixture("images/colour.webp")).substr(0, 40));
  const Outcome dirty = run(box, "trainctl data check photos");
  EXPECT_EQ(dirty.status, 2);
  EXPECT_THAT(dirty.out, ::testing::ContainsRegex(
                             "a.jpg: it is empty\n.*b.webp: it is a damaged or cut WebP.*\n2 problems"));
  EXPECT_EQ(train("run", "--data-dir photos --skip-bad-images")["dataset"]["skipped_images"], 2);
}

}  // namespace
}  // namespace trainctl::testing
