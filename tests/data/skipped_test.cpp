#include "data/loader.h"
#include "tests/support/cli.h"
#include "tests/support/jobs.h"

namespace trainctl::testing {
namespace {

/// Every pixel of image i is i + 1, and the odd ones are bad.
class HalfBad final : public Dataset {
 public:
  int64_t size() const override { return 16; }
  int label(int64_t /*index*/) const override { return 0; }
  uint64_t fingerprint() const override { return 0; }
  bool read(int64_t index, const Framing& /*framing*/, std::span<uint8_t> pixels) const override {
    std::fill(pixels.begin(), pixels.end(), index + 1);
    return index % 2 == 0;
  }
};

TEST(SkippedImages, GiveTheirPlaceToAGoodOneThatCountsForNothing) {
  const HalfBad data;
  Loader loader(data, {0, 1, 2, 3, 5, 7}, {6, 32, 32, 3}, {.epoch = 1, .replaces_skipped = true}, 2);
  const Batch& batch = loader.next();
  for (int row = 0; row < 6; ++row) {
    EXPECT_EQ(batch.examples[row].label, row == 0 || row == 2 ? 0 : -1);
    EXPECT_EQ(batch.images[row * kSmallImage.elements()] % 2, 1) << "neither black nor the bad image";
  }
  EXPECT_THAT(loader.skipped(), ::testing::UnorderedElementsAre(1, 3, 5, 7));
}

/// Training has 20 images in four classes, and validation 4. They vanish once the run has checked them.
class VanishingImages : public Cli, public ::testing::WithParamInterface<const char*> {
 protected:
  std::string flags(const std::string& folder) const {
    return fmt::format(
        "--network resnet8 --data-dir {} --skip-bad-images --global-batch-size 4 --num-epochs 2 "
        "--lr 0.01 --output-dir {} {}",
        box / "photos", box / folder, GetParam());
  }
  /// The failure's message, or "".
  std::string train_without(const std::function<bool(int)>& vanishes) {
    write_class_folders(box, 32);
    std::once_flag once;
    const auto remove = [&] {
      std::call_once(once, [&] {
        for (int i = 0; i < 24; ++i) {
          if (vanishes(i))
            fs::remove(box / fmt::format("photos/{}/{}/{:02}.ppm", i < 20 ? "train" : "val", i % 4, i));
        }
      });
      return 0;
    };
    try {
      run_in_process(flags("run"), hardware_of("cpu"), remove);
    } catch (const Error& error) {
      EXPECT_EQ(error.status(), kExitFailure);
      EXPECT_EQ(read_json(box / "run/result.json")["status"], "failed");
      return error.what();
    }
    return "";
  }
};

INSTANTIATE_TEST_SUITE_P(Layouts, VanishingImages,
                         ::testing::Values("", "--cpu-replicas 2", "--kv-store dist_sync -n 2"));

TEST_P(VanishingImages, AFewAreCounted) {
  EXPECT_EQ(train_without([](int i) { return i < 8 || i == 20 || i == 21; }), "");
  EXPECT_EQ(read_json(box / "run/result.json")["epochs"][1]["skipped_images"], 10);
}

TEST_P(VanishingImages, MostOfAClassFailsTheRunWhichThenResumes) {
  EXPECT_THAT(train_without([](int i) { return i < 12 && i % 4 == 2; }),
              HasSubstr("3 of the 5 training images of class \"2\" could not be read"));
  write_class_folders(box, 32);
  for (const std::string& words : {flags("run") + " --resume", flags("whole")})
    EXPECT_EQ(run_in_process(words, hardware_of("cpu"), [] { return 0; }), 0);
  EXPECT_TRUE(weights("run") == weights("whole"));
}

TEST_P(VanishingImages, SoDoAllOfThemOrMostOfValidation) {
  EXPECT_THAT(train_without([](int) { return true; }), HasSubstr("training images in a row"));
  fs::remove_all(box / "run");
  EXPECT_THAT(train_without([](int i) { return i > 20; }), HasSubstr("3 of the 4 validation images"));
}

}  // namespace
}  // namespace trainctl::testing
