#include <cmath>

#include "tests/support/cli.h"

namespace trainctl::testing {
namespace {

/// InsightFace's record of a range of records: two labels and no image.
std::string range_record(uint64_t id, float first, float end) {
  return raw(0xced7230aU) + raw(32U) + raw(2U) + raw(0.0F) + raw(id) + raw(uint64_t{0}) + raw(first) +
         raw(end);
}

std::string faces(int count) {
  std::string records;
  for (int i = 0; i < count; ++i)
    records += record_of(std::floor(static_cast<float>(i) / 10), made_up_ppm(i, 32), i % 2 == 0);
  return records;
}

TEST_F(Cli, InsightFacesHeaderAndIdentitiesAreNoImages) {
  const std::string header = range_record(0, 31, 34);
  const std::string identities =
      range_record(31, 1, 11) + range_record(32, 11, 21) + range_record(33, 21, 31);
  box.write("plain/train.rec", faces(30));
  box.write("first/train.rec", header + faces(30) + identities);
  box.write("later/train.rec", faces(30) + header + identities);
  for (const char* litter : {"train.idx", "property", "lfw.bin"})
    box.write(std::string("first/") + litter, "3,32,32");
  for (const std::string folder : {"plain", "first", "later"}) {
    const auto data = train(folder + "-run", "--data-dir " + folder)["dataset"];
    EXPECT_EQ(data["classes"], 3);
    EXPECT_EQ(data["train_examples"].get<int>() + data["val_examples"].get<int>(), 30);
  }
  box.write("headless/train.rec", faces(30) + identities);
  expect_refusal(small("--data-dir headless"), "it holds no image");
  box.write("emptied/train.rec", header + range_record(1, 0, 1) + faces(29) + identities);
  expect_refusal(small("--data-dir emptied"), "the record at byte 40");
  expect_refusal(small("--data-train plain/train.rec --data-val plain/train.rec --num-classes 2"),
                 fmt::format("plain/train.rec, the record at byte {} has label 2", faces(20).size()));
}

TEST_F(Cli, WeavesAreLearnedFromASampleAndEvaluatedOnEveryClass) {
  const Outcome outcome = run(
      box,
      "trainctl train --dataset weaves --num-classes 300 --network resnet8 --image-shape 3,16,16 "
      "--random-crop 0 --random-mirror 0 "
      "--optimizer adam --lr 0.02 --lr-schedule cosine --batch-size 50 --num-epochs 6 --num-val-examples 300 "
      "--sample-classes 0.01 --output-dir run");
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.err, HasSubstr("is 3 of 300 classes, and a batch can hold 50"));
  const auto result = read_json(box / "run/result.json");
  EXPECT_EQ(result["sampled_classes"], 50);
  const auto last = result["epochs"].back();
  EXPECT_GT(last["val_accuracy"], 0.5);
  const auto evaluated = nlohmann::json::parse(run(box, "trainctl eval run/model.safetensors --json").out);
  EXPECT_EQ(evaluated["per_class"].size(), 300);
  EXPECT_NEAR(evaluated["loss"], last["val_loss"], 1e-4);
}

// The CPU's loss adds a row up in blocks, and eval's in one run of doubles.
TEST_F(Cli, TheLossOverVeryManyClassesIsEvals) {
  const auto result =
      train("run", "--dataset weaves --num-classes 100003 --sample-classes 0.001 --num-epochs 1");
  const auto evaluated = nlohmann::json::parse(run(box, "trainctl eval run/model.safetensors --json").out);
  EXPECT_NEAR(evaluated["loss"], result["epochs"][0]["val_loss"], 1e-5);
  EXPECT_TRUE(evaluated["confusion_matrix"].is_null());
}

TEST_F(DistributedCli, ExplainCountsSampledRowsAndDenseLayers) {
  const std::string flags =
      "--dataset weaves --num-classes 500 --sample-classes 0.064 --kv-store dist_sync --gc-type 8bit ";
  const auto epoch = train("run", flags)["epochs"][1];
  const Outcome outcome =
      run(box, "trainctl explain --network resnet8 --batch-size 8 --bandwidth 1gbit --json --only-as-typed " +
                   flags);
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const auto answer = nlohmann::json::parse(outcome.out);
  EXPECT_EQ(answer["sampled_bytes_per_step"], 2 * 2 * (32 * 65 * 4 + 16));
  EXPECT_EQ(answer["codecs"].back()["bytes_per_step"].get<int64_t>() * epoch["steps"].get<int64_t>(),
            epoch["push_bytes"].get<int64_t>() + epoch["pull_bytes"].get<int64_t>());
}

}  // namespace
}  // namespace trainctl::testing
