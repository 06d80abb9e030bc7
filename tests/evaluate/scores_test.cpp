#include <set>

#include "lib/base/text/csv.h"
#include "lib/commands/evaluate/confidence.h"
#include "lib/training/checkpoint/weights.h"
#include "lib/training/record/scores.h"
#include "tests/support/cli.h"
#include "tests/support/photos.h"

// Scores that do not flatter, and probabilities that mean what they say.
namespace trainctl::testing {
namespace {

using ::testing::AllOf;

TEST(Scores, TheIntervalIsWilsons) {
  // As scipy.stats.binomtest(k, n).proportion_ci(method="wilson") gives them.
  EXPECT_EQ(accuracy_text(23 / 25.0, 25), "92.00% (95% interval 75.0 to 97.8)");
  EXPECT_EQ(accuracy_text(1, 10), "100.00% (95% interval 72.2 to 100.0)");
}

TEST(Scores, TheTemperatureIsThatAtWhichTheLabelsWereDrawn) {
  Random random(3);
  LabelledRows logits, few;
  for (int i = 0; i < 20'000; ++i) {
    const std::vector row{random.uniform(-6, 6), 0.0F};
    logits.add(random.uniform() < 1 / (1 + std::exp(-row[0] / 2.5)) ? 0 : 1, row);
    if (i < 8) few.add(0, std::vector{1.0F, 0.0F});
  }
  EXPECT_NEAR(fit_temperature(logits, 1), 2.5, 0.1);
  // Eight right answers stand for an accuracy of 0.9, which the temperature 1 / ln 9 gives. They count for 8
  // in 38.
  EXPECT_NEAR(fit_temperature(few, 1), std::pow(1 / std::log(9), 8 / 38.0), 1e-3);
}

TEST(Scores, CalibrationErrorAndTheShareAnswered) {
  const std::vector<Guessed> guesses{{0.9, true}, {0.9, false}, {0.5, true}, {1, true}};
  EXPECT_DOUBLE_EQ(calibration_error(guesses), (2 * 0.4 + 0.5 + 0) / 4);
  EXPECT_DOUBLE_EQ(answered_from(0.9, guesses).share, 0.75);
  EXPECT_DOUBLE_EQ(answered_from(0.9, guesses).accuracy, 2 / 3.0);
}

class HonestScores : public Cli {
 protected:
  HonestScores() { write_safetensors(box / "given.safetensors", foreign_weights({"resnet8"})); }

  nlohmann::json tune(const std::string& folder, const std::string& flags,
                      const std::string& weights = "given.safetensors") {
    last = run(box, fmt::format("trainctl train --data-dir photos --init-weights {} --output-dir {} {}",
                                weights, folder, flags));
    EXPECT_EQ(last.status, 0) << last.err;
    return read_json(box.path() / folder / "result.json");
  }
  nlohmann::json json_of(const std::string& arguments) const {
    const Outcome outcome = run(box, "trainctl " + arguments + " --json");
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return nlohmann::json::parse(outcome.out);
  }
  /// The names of the images that a run validated on, or trained on.
  std::set<std::string> names_in(const std::string& folder, bool of_training) const {
    const Data data =
        open_data({.data_dir = box / "photos", .held_out = read_weights(box / folder).card->data->held_out});
    const Dataset& part = of_training ? *data.train : *data.val;
    std::set<std::string> names;
    for (int64_t i = 0; i < part.size(); ++i)
      names.insert(fs::path(part.name(i)).lexically_relative(box / "photos"));
    return names;
  }

  Outcome last;
};

TEST_F(HonestScores, ATestPartIsScoredOnceAndNeverValidatedOn) {
  write_classes(box, "photos/train", {20, 20});
  write_classes(box, "photos/test", {3, 4});
  box.write("photos/test/cat/wrong.ppm", tinted_ppm(1, 99));
  const auto result = tune("run", "--num-epochs 2 --pad-size 0");
  EXPECT_EQ(result["dataset"]["val_examples"], 4);
  EXPECT_EQ(result["test_accuracy"], 7 / 8.0);
  EXPECT_THAT(last.out, HasSubstr("test accuracy 87.50% (95% interval 52.9 to 97.8) on 8 images"));
  EXPECT_EQ(json_of("eval run")["examples"], 4);
  EXPECT_EQ(json_of("eval run --test")["accuracy"], 7 / 8.0);

  write_classes(box, "photos/val", {3, 3});
  box.write("photos/test/dog/leak.ppm", read_text(box / "photos/train/dog/0.ppm"));
  EXPECT_EQ(tune("three", "--num-epochs 1 --pad-size 0")["test_examples"], 9);
  EXPECT_THAT(run(box, "trainctl data check photos").out,
              AllOf(HasSubstr("and 9 test images"), HasSubstr("leaks: 1 ")));
  box.write("photos/test.csv", "file,label\ntest/cat/0.ppm,cat\ntest/dog/1.ppm,dog\n");
  EXPECT_EQ(json_of("eval three --data-dir photos --labels photos/test.csv")["examples"], 2);
}

TEST_F(HonestScores, CifarsTestImagesChooseNoEpochUnlessAsked) {
  write_cifar10(box, 10);
  EXPECT_EQ(train("run", "--data-dir cifar-10-batches-bin")["config"]["best-by"], "last");
  EXPECT_THAT(run(box, small("--data-dir cifar-10-batches-bin --patience 1 --output-dir asked")).err,
              HasSubstr("flatters"));
}

TEST_F(HonestScores, WhatTheWeightsTrainedOnIsNeverHeldOutThoughTheFolderGrows) {
  write_classes(box, "photos", {20, 20});
  tune("first", "--num-epochs 1");
  const std::set<std::string> trained_on = names_in("first", true);
  TensorFile released = read_safetensors(box / "first/best.safetensors");
  nlohmann::json card = nlohmann::json::parse(released.metadata["trainctl"]);
  ASSERT_EQ(card.erase("trained-on"), 1);
  released.metadata["trainctl"] = card.dump();
  write_safetensors(box / "released.safetensors", released);
  for (int i = 0; i < 10; ++i)
    box.write(fmt::format("photos/{}/new{}.ppm", animals()[i % 2], i), tinted_ppm(i % 2, 50 + i));

  for (const std::string weights : {"first", "released.safetensors"}) {
    const std::string folder = "from-" + weights;
    const auto result = tune(folder, "--num-epochs 1 --seed 5", weights);
    EXPECT_EQ(result["config"]["recipe"], "fine-tune");
    EXPECT_EQ(result["config"]["fit-classifier"], false);
    const std::set<std::string> held_out = names_in(folder, false);
    EXPECT_EQ(held_out.size(), 4);
    for (const std::string& name : held_out) EXPECT_FALSE(trained_on.contains(name)) << name;
  }
  fs::remove_all(box / "first");
  const Outcome resumed = run(box, "trainctl train --resume --num-epochs 2 --output-dir from-first");
  EXPECT_EQ(resumed.status, 0) << resumed.err;
}

TEST_F(HonestScores, ARenamedClassGetsANewOutputAndTheRecipe) {
  write_classes(box, "photos", {20, 20, 20});
  tune("first", "--num-epochs 1");
  fs::rename(box / "photos/cat", box / "photos/lynx");
  const auto result = tune("second", "--num-epochs 1 --pad-size 0", "first");
  EXPECT_EQ(result["config"]["fit-classifier"], true);
  EXPECT_EQ(result["epochs"][0]["val_accuracy"], 1);
  EXPECT_THAT(last.err, HasSubstr("54 images that --init-weights may have been trained on stay in training"));
}

TEST_F(HonestScores, FiveImagesAClassAreAllTrainedOnAndCrossValidated) {
  write_classes(box, "photos", {5, 5, 5});
  box.write("photos/cat/4.ppm", tinted_ppm(1, 99));
  const auto result = tune("run", "");
  EXPECT_EQ(result["dataset"]["train_examples"], 15);
  EXPECT_EQ(result["epochs"][0]["val_accuracy"], 14 / 15.0);
  EXPECT_THAT(last.out, HasSubstr("cross-validation accuracy 93.33%"));
  fs::copy(box / "photos", box / "copy", fs::copy_options::recursive);
  for (const char* arguments : {"eval run --html page.html", "eval run --data-dir copy"}) {
    const auto scores = json_of(arguments);
    EXPECT_EQ(scores["accuracy"], 14 / 15.0) << arguments;
    EXPECT_NEAR(scores["loss"], result["epochs"][0]["val_loss"], 1e-9) << arguments;
  }
  EXPECT_THAT(read_text(box / "page.html"), HasSubstr("<small>cat/4.ppm</small>"));
  const std::string before = weights("run");
  for (const char* flags : {"--resume --output-dir run", "--config run --output-dir again"})
    EXPECT_EQ(run(box, fmt::format("trainctl train {}", flags)).status, 0) << flags;
  EXPECT_TRUE(weights("run") == before && weights("again") == before);

  const std::string start = "trainctl train --data-dir photos --init-weights given.safetensors ";
  expect_refusal(start + "--freeze all --lr 0.1", "--lr would do nothing");
  expect_refusal(start + "--val-fraction 0 --num-epochs 2", "add --freeze all");
  expect_refusal("trainctl train --data-dir photos --init-weights run", "none can score them");
  EXPECT_EQ(run(box, "trainctl train --config run --freeze none --output-dir steps").status, 0);
  EXPECT_EQ(read_json(box / "steps/result.json")["config"]["optimizer"], "adamw");
  for (int i = 0; i < 4; ++i)
    box.write(fmt::format("photos/{}/0{}.ppm", animals()[i % 2], i), tinted_ppm(i % 2, 50 + i));
  expect_refusal("trainctl eval run", "would flatter it");
  EXPECT_EQ(tune("grown", "", "run")["dataset"]["val_examples"], 2);
}

TEST_F(HonestScores, CopiesOfAnImageShareAFoldAndSeedsOfAFitAddNoEvidence) {
  write_classes(box, "photos", {5, 5});
  for (const char* copy : {"0", "0 (1)", "0 (2)"})
    box.write(fmt::format("photos/cat/{}.ppm", copy), tinted_ppm(2, 99));
  tune("seed0", "");
  const auto logits =
      values_of<float>(read_safetensors(box / "seed0/cross-validation.safetensors").tensors["logits"].bytes);
  // Only the classifier of one fold gives the same logits for the same image.
  EXPECT_EQ(std::set(logits.begin(), logits.end()).size(), 2 * (12 - 2));

  tune("seed1", "--seed 1");
  const auto accuracy_cell = [&](const std::string& runs) {
    const std::string table = run(box, "trainctl compare --rows --columns accuracy " + runs).out;
    return table.substr(table.find("% ± "), 10);
  };
  EXPECT_EQ(accuracy_cell("seed0 seed1"), accuracy_cell("seed0"));
}

TEST_F(HonestScores, WeightsThatDoNotSayWhatTheySawNeedValidationImagesForTheirOwnClasses) {
  for (const char* part : {"photos/train", "photos/test"}) write_classes(box, part, {8, 8});
  tune("first", "--num-epochs 1 --val-dir photos/test");
  TensorFile released = read_safetensors(box / "first/best.safetensors");
  nlohmann::json card = nlohmann::json::parse(released.metadata["trainctl"]);
  ASSERT_EQ(card.erase("trained-on"), 1);
  released.metadata["trainctl"] = card.dump();
  write_safetensors(box / "released.safetensors", released);
  expect_refusal("trainctl train --data-dir photos --init-weights released.safetensors", "as --val-dir");
  tune("second", "--val-dir photos/test", "released.safetensors");
}

TEST_F(HonestScores, ProbabilitiesUseTheTemperatureAndAnUnsureImageGetsNoClass) {
  write_classes(box, "photos", {20, 20});
  const double temperature = tune("run", "--freeze all")["temperature"];
  EXPECT_GT(std::abs(temperature - 1), 0.1);
  const auto answers = json_of("predict run photos/cat");
  std::vector<double> all;
  for (const auto& answer : answers) {
    const double gap = answer["logits"][0].get<double>() - answer["logits"][1].get<double>();
    EXPECT_NEAR(all.emplace_back(answer["probability"]), 1 / (1 + std::exp(-gap / temperature)), 1e-6);
  }
  std::ranges::sort(all);
  const std::string threshold = fmt::format("predict run photos/cat --min-probability {}", all[5]);
  const auto some = json_of(threshold);
  EXPECT_EQ(std::ranges::count_if(
                some, [](const auto& answer) { return answer["class"].template get<std::string>().empty(); }),
            5);
  const Csv csv = parse_csv(run(box, "trainctl " + threshold + " --format csv").out);
  EXPECT_EQ(std::ranges::count_if(csv.rows, [](const CsvRow& row) { return row[1].empty(); }), 5);
  EXPECT_EQ(occurrences(run(box, "trainctl " + threshold).out, ": unsure"), 5);

  // Every answer is right, so each falls short of 1 by its whole error.
  write_classes(box, "other", {5, 5});
  double shortfall = 0;
  for (const auto& answer : json_of("predict run other"))
    shortfall += (1 - answer["probability"].get<double>()) / 10;
  EXPECT_NEAR(json_of("eval run --data-dir other")["calibration_error"], shortfall, 1e-6);
}

TEST_F(HonestScores, PhotosWithoutWeightsAreToldOfSome) {
  for (int i = 0; i < 6; ++i)
    box.write(fmt::format("my photos/{}/{}.ppm", i % 2, i), tinted_ppm(i % 2, i, 70, 70));
  EXPECT_THAT(
      run(box, "trainctl train --data-dir 'my photos' --network resnet8 --image-shape 3,8,8 --num-epochs 1")
          .err,
      HasSubstr("trainctl train --data-dir 'my photos' --init-weights hf:facebook/dinov2-small"));
}

}  // namespace
}  // namespace trainctl::testing
