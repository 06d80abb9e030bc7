#include "tests/support/photos.h"
#include "lib/base/text/csv.h"
#include "lib/training/checkpoint/model_card.h"
#include "tests/support/browser.h"
#include "tests/support/cli.h"

// From a folder of photos to answers, through the executable.
namespace trainctl::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;

class Photos : public Cli {
 protected:
  /// A classifier on random features is enough for tints.
  Outcome learn(const std::string& flags, const std::string& folder = "run") {
    write_safetensors(box / "given.safetensors", foreign_weights({"resnet8"}));
    Outcome outcome = run(
        box,
        fmt::format(
            "trainctl train --init-weights given.safetensors --num-epochs 1 --pad-size 0 --output-dir {} {}",
            folder, flags));
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return outcome;
  }
  nlohmann::json eval(const std::string& arguments) const {
    const Outcome outcome = run(box, "trainctl eval --json " + arguments);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return nlohmann::json::parse(outcome.out);
  }
  /// The run's best weights, as "changed.safetensors".
  void change_card(const std::function<void(nlohmann::json&)>& change) const {
    TensorFile file = read_safetensors(box / "run/best.safetensors");
    nlohmann::json card = nlohmann::json::parse(file.metadata["trainctl"]);
    change(card);
    file.metadata["trainctl"] = card.dump();
    write_safetensors(box / "changed.safetensors", file);
  }
  /// Three cats, two dogs and a fox, and two dogs and an owl among the cats.
  void write_mislabelled(const std::vector<std::string>& names = animals()) const {
    write_classes(box, "test", {3, 2, 1}, names);
    for (const int i : {0, 1, 2})
      box.write(fmt::format("test/{}/<i>{}.ppm", names[0], i), tinted_ppm(i < 2 ? 1 : 3, i));
  }
};

TEST_F(Photos, ARunSaysWhatItsRecipeAndItsDataAre) {
  write_classes(box, "photos", {30, 3});
  EXPECT_THAT(learn("--data-dir photos").err,
              AllOf(HasSubstr("--optimizer adamw"), HasSubstr("cat has 27 training images, and dog has 2"),
                    Not(HasSubstr("warning"))));
  EXPECT_THAT(run(box, "trainctl data check photos").err, HasSubstr("unbalanced: cat has 27"));
  EXPECT_THAT(learn("--data-dir photos --lr 0.01", "plain").err,
              AllOf(HasSubstr("the batch is 29 and not 128"), HasSubstr("--class-weights balanced")));
  EXPECT_EQ(run(box, "trainctl train --config run --output-dir again").status, 0);
  EXPECT_TRUE(weights("run") == weights("again"));
}

TEST_F(Photos, ARunThatLearnsNothingSaysSoAndWhy) {
  for (int i = 0; i < 40; ++i)
    box.write(fmt::format("photos/{}/{}/{}.ppm", i < 32 ? "train" : "val", i % 2, i), tinted_ppm(0, 0));
  EXPECT_THAT(learn("--data-dir photos --lr 0.1").err,
              AllOf(HasSubstr("warning: the model answers one class"), HasSubstr("Use --recipe fine-tune")));
  EXPECT_THAT(read_json(box / "run/result.json")["warning"].get<std::string>(), HasSubstr("one class"));
  write_classes(box, "swapped/train", {8, 8});
  write_classes(box, "swapped/val", {4, 4}, {"dog", "cat"});
  EXPECT_THAT(learn("--data-dir swapped", "other").err,
              AllOf(HasSubstr("no better than chance"), HasSubstr("labelled otherwise")));
}

TEST_F(Photos, TheStartOfASortedFileGetsAWarningThatNamesTheMissingClasses) {
  std::string records;
  for (int i = 0; i < 24; ++i)
    records += record_of(std::floor(static_cast<float>(i) / 8), tinted_ppm(i / 8, i));
  box.write("train.rec", records);
  box.write("val.rec", records);
  EXPECT_THAT(learn("--data-train train.rec --data-val val.rec --num-examples 8").err,
              HasSubstr("no training image is of class 1, 2"));
}

TEST_F(Photos, StripsAreNotCroppedByDefaultAndTheCheckpointKeepsTheirResize) {
  for (int i = 0; i < 48; ++i)
    box.write(fmt::format("photos/{}/{}/{}.ppm", i < 32 ? "train" : "val", i % 4, i),
              tinted_ppm(i % 4, i, 80, 16, 16));
  learn("--data-dir photos --resize crop", "crop");
  EXPECT_LT(eval("crop")["accuracy"], 0.7);
  for (const std::string fit : {"default", "pad"}) {
    learn(fit == "pad" ? "--data-dir photos --resize pad" : "--data-dir photos", fit);
    EXPECT_EQ(eval(fit)["accuracy"], 1) << fit;
    EXPECT_EQ(
        occurrences(run(box, fmt::format("trainctl predict {} photos/val/2 --top-k 1", fit)).out, ":  2 "),
        4);
  }
}

TEST_F(Photos, TransparencyIsLaidOnWhiteExceptByAnOlderCheckpoint) {
  write_classes(box, "photos", {3, 3});
  learn("--data-dir photos");
  change_card([](nlohmann::json& card) { card.erase("alpha"); });
  const auto logits = [&](const std::string& checkpoint, const std::string& image) {
    return nlohmann::json::parse(run(box, fmt::format("trainctl predict {} {} --json", checkpoint,
                                                      fixture("images/" + image).string()))
                                     .out)[0]["logits"];
  };
  EXPECT_EQ(logits("run", "veiled.png"), logits("run", "on-white.png"));
  EXPECT_EQ(logits("changed.safetensors", "veiled.png"), logits("run", "colour.png"));
  EXPECT_NE(logits("run", "veiled.png"), logits("run", "colour.png"));
}

TEST_F(Photos, NamesThatAreNotUtf8StayDistinct) {
  write_classes(box, "photos", {4, 4, 4}, {"\xb9\xb7", "\xc4\xf1", "\xd3\xe3"});
  learn("--data-dir photos");
  const auto summary = eval("run");
  EXPECT_EQ(summary["accuracy"], 1);
  EXPECT_EQ(summary["per_class"][1]["name"], "\\xC4\\xF1");
}

TEST_F(Photos, ClassesMatchByNameOrNumberAndAreNeverGuessed) {
  write_classes(box, "photos", {4, 4, 4});
  learn("--data-dir photos");
  write_classes(box, "some", {0, 2, 2});
  EXPECT_EQ(eval("run --data-dir some")["accuracy"], 1);
  change_card([](nlohmann::json& card) {
    card["class-names"] = {"0", "1", "2"};
    card.erase("data");
  });
  expect_refusal("trainctl eval changed.safetensors --data-dir some", "has 3 where the data has 2");
  write_classes(box, "from-one", {2, 2, 2}, {"1", "2", "10"});
  write_classes(box, "padded", {0, 2, 2}, {"", "01", "02"});
  for (const std::string folder : {"photos", "from-one", "padded"})
    EXPECT_EQ(eval("changed.safetensors --data-dir " + folder)["accuracy"], 1) << folder;
}

TEST_F(Photos, ARunKeepsItsHeldOutImages) {
  write_classes(box, "photos", {20, 20});
  learn("--data-dir photos --val-fraction 0.2");
  const auto before = eval("run");
  EXPECT_EQ(before["examples"], 8);
  write_classes(box, "photos", {30, 30}, {"cat/00-added", "dog/00-added"});
  for (const char* arguments : {"run", "run --data-dir photos"}) {
    EXPECT_EQ(eval(arguments)["examples"], 8);
    EXPECT_NEAR(eval(arguments)["loss"], before["loss"], 1e-6);
  }
}

TEST_F(Photos, ScoresAreThoseOfTheConfusionMatrix) {
  write_classes(box, "photos", {4, 4, 4, 4});
  learn("--data-dir photos");
  write_mislabelled();
  const auto summary = eval("run --data-dir test");
  ASSERT_EQ(summary["confusion_matrix"].dump(), "[[3,2,0,1],[0,2,0,0],[0,0,1,0],[0,0,0,0]]");
  EXPECT_DOUBLE_EQ(summary["balanced_accuracy"], (0.5 + 1 + 1) / 3);
  EXPECT_DOUBLE_EQ(summary["precision"], (1 + 0.5 + 1) / 3);
  EXPECT_DOUBLE_EQ(summary["f1"], (2.0 / 3 + 2.0 / 3 + 1) / 3);
  EXPECT_EQ(summary["per_class"][1]["precision"], 0.5);
  EXPECT_EQ(summary["per_class"][0]["recall"], 0.5);
  EXPECT_TRUE(summary["per_class"][3]["recall"].is_null());
  EXPECT_THAT(run(box, "trainctl eval run --data-dir test").out,
              ::testing::ContainsRegex("dog +2 +50.00% +100.00% +66.67%"));
  learn("--data-dir photos --val-dir test", "other");
  EXPECT_EQ(read_json(box / "other/result.json")["epochs"][0]["val_balanced_accuracy"],
            summary["balanced_accuracy"]);
}

TEST_F(Photos, PredictWritesARowForEachImageOfAFolderAndKeepsNamesText) {
  write_classes(box, "photos", {4, 4}, {"=1+1", "b,\"c\""});
  learn("--data-dir photos");
  box.write("@new/a/b/one.ppm", tinted_ppm(1, 9));
  box.write("@new/two.PNG", tinted_ppm(0, 9));
  box.write("@new/notes.txt", "litter");
  const std::string command = "trainctl predict run @new --format csv";
  const std::string clean = run(box, command).out;
  const std::vector<CsvRow> rows = parse_csv(clean).rows;
  ASSERT_EQ(rows.size(), 3);
  EXPECT_THAT(rows[0], ElementsAre("image", "class", "probability", "class_2", "probability_2"));
  EXPECT_THAT(rows[1], ElementsAre("'@new/a/b/one.ppm", "b,\"c\"", ::testing::Gt("0.5"), "'=1+1",
                                   ::testing::Lt("0.5")));
  EXPECT_EQ(rows[2][1], "'=1+1");

  // One shows at its end, and the other only when it is decoded.
  std::string png = read_text(fixture("images/noise.png"));
  box.write("@new/cut.png", png.substr(0, 99));
  expect_refusal(command, "cut.png: it is a damaged or cut PNG");
  box.write("@new/hollow.png", png.erase(99, 99));
  const Outcome skipping = run(box, command + " --skip-bad-images");
  EXPECT_EQ(skipping.out, clean);
  EXPECT_THAT(skipping.err, AllOf(HasSubstr("skipped @new/cut.png"), HasSubstr("skipped @new/hollow.png")));
  expect_refusal("trainctl predict run @new/cut.png --skip-bad-images", "none of the images");
  expect_refusal("trainctl predict run run", "holds no image");
  expect_refusal(command + " --json", "two formats");
  EXPECT_THAT(run(box, "env TRAINCTL_TERMINAL_WIDTH=80 trainctl predict run photos --batch-size 3").err,
              HasSubstr("6/8 images"));
}

TEST_F(Photos, AFileThatCannotBeWrittenIsRefusedFirst) {
  expect_refusal("trainctl eval run --html nowhere/page.html", "cannot write nowhere/page.html");
  expect_refusal("trainctl export run nowhere/model.onnx", "cannot write nowhere/model.onnx");
  expect_refusal("trainctl export model.onnx run/best.safetensors", "ends in .onnx");
}

constexpr const char* kPhotoInspector = R"(<!doctype html><body>
<iframe src="page.html" width="360" height="4000"></iframe><iframe src="page.html" width="1200" height="4000"></iframe>
<script>onload = () => {
  const pages = [...document.querySelectorAll('iframe')].map(frame => {
    const page = frame.contentDocument, all = query => [...page.querySelectorAll(query)];
    const bright = image => {
      const canvas = document.createElement('canvas').getContext('2d');
      canvas.drawImage(image, 0, 0, 1, 1);
      return [...canvas.getImageData(0, 0, 1, 1).data].slice(0, 3).map(value => +(value > 128)).join('');
    };
    return {overflows: page.documentElement.scrollWidth > frame.clientWidth,
            foreign: all('script, link, i, [href], [src]:not([src^="data:"])').length,
            matrix: all('.matrix td').map(cell => cell.textContent).join(''), name: all('.matrix tbody th')[0].textContent,
            pictures: all('figure').map(f => bright(f.firstChild) + ' ' + f.querySelectorAll('b')[1].textContent.slice(0, 3)).sort(),
            confidences: all('figcaption').map(caption => +caption.textContent.match(/([0-9.]+)%/)[1])};
  });
  document.body.textContent = 'BEGIN' + JSON.stringify({pages}) + 'END';
}</script>)";

TEST_F(Photos, ThePageShowsTheMatrixAndTheMistakesInChromium) {
  if (!has_browser(box)) GTEST_SKIP() << "chromium is not installed";
  const std::vector<std::string> names{"<img src=x>&amp;\"", "dog", "fox" + std::string(120, 'x'), "owl"};
  write_classes(box, "photos", {4, 4, 4, 4}, names);
  learn("--data-dir photos");
  write_mislabelled(names);
  eval("run --data-dir test --html page.html");
  const nlohmann::json seen = inspect_in_browser(box, kPhotoInspector);
  ASSERT_EQ(seen["pages"].size(), 2);
  for (const auto& page : seen["pages"]) {
    SCOPED_TRACE(page.dump());
    EXPECT_EQ(page["overflows"], false);
    EXPECT_EQ(page["foreign"], 0);
    EXPECT_EQ(page["matrix"], "320102000010");
    EXPECT_EQ(page["name"], names[0]);
    EXPECT_EQ(page["pictures"].dump(), R"(["100 dog","100 dog","110 owl"])");
    EXPECT_TRUE(std::is_sorted(page["confidences"].rbegin(), page["confidences"].rend()));
  }
}

}  // namespace
}  // namespace trainctl::testing
