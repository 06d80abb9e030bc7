#include <gmock/gmock.h>

#include <set>

#include "data/dataset.h"
#include "lib/base/image/decode.h"
#include "tests/support/sandbox.h"

namespace trainctl::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::SizeIs;

std::string image_file(const std::string& name) { return read_text(fixture("images/" + name)); }
Image decode(const std::string& name, const Tones& tones = {}) {
  return decode_image(bytes_of(image_file(name)), name, tones);
}
std::vector<uint8_t> pixels_of(const std::string& content) {
  return decode_image(bytes_of(content), "x").pixels;
}

std::vector<std::string> fixtures_named(const std::string& start) {
  std::vector<std::string> names;
  for (const fs::directory_entry& entry : fs::directory_iterator(fixture("images"))) {
    if (entry.path().filename().string().starts_with(start)) names.push_back(entry.path().filename());
  }
  return names;
}

/// The middle of each quarter.
std::vector<int> corners_of(const Image& image) {
  std::vector<int> values(12);
  for (int i = 0; i < 12; ++i)
    values[i] = image.pixels[3 * ((1 + i / 6 * 2) * image.height / 4 * image.width +
                                  (1 + i / 3 % 2 * 2) * image.width / 4) +
                             i % 3];
  return values;
}

void expect_corners(const Image& image, const std::vector<int>& expected) {
  const std::vector<int> corners = corners_of(image);
  for (size_t i = 0; i < corners.size(); ++i) EXPECT_NEAR(corners[i], expected[i], 4) << i;
}

/// Both the look before training and the decoding must refuse it.
std::string image_refusal(const std::string& content) {
  refusal_of([&] { check_image(bytes_of(content), "x.jpg"); });
  return refusal_of([&] { decode_image(bytes_of(content), "x.jpg"); });
}

std::vector<int> labels_of(const Dataset& dataset) {
  std::vector<int> labels(dataset.size());
  for (size_t i = 0; i < labels.size(); ++i) labels[i] = dataset.label(static_cast<int64_t>(i));
  return labels;
}

TEST(Decode, OddFilesGiveThePixelsThatPillowSees) {
  const std::vector<std::string> names = fixtures_named("odd-");
  EXPECT_THAT(names, SizeIs(6));
  for (const std::string& name : names) {
    const Image ours = decode(name), pillows = decode("seen-" + name + ".png");
    ASSERT_EQ(std::pair(ours.height, ours.width), std::pair(pillows.height, pillows.width)) << name;
    const int tolerance = name == "odd-lab.tif" ? 1 : 0;  // Its colours are computed, and then rounded.
    for (size_t i = 0; i < ours.pixels.size(); ++i)
      ASSERT_NEAR(ours.pixels[i], pillows.pixels[i], tolerance) << name << i;
  }
  const std::string runs = image_file("odd-runs8.bmp");
  EXPECT_THAT(image_refusal(runs.substr(0, runs.size() - 9)), HasSubstr("cut BMP"));
}

TEST(Decode, EveryFormOfOnePictureGivesThatPicture) {
  const std::vector<int> colours{200, 30, 30, 30, 200, 30, 30, 30, 200, 220, 220, 40};
  const std::vector<int> greys{81, 81, 81, 130, 130, 130, 49, 49, 49, 199, 199, 199};
  for (const auto& [kind, count, expected] : {std::tuple{"colour", 38, colours},
                                              {"grey", 6, greys},
                                              {"veiled", 5, corners_of(decode("on-white.png"))}}) {
    EXPECT_THAT(fixtures_named(kind), SizeIs(count));
    for (const std::string& name : fixtures_named(kind)) {
      SCOPED_TRACE(name);
      const Image image = decode(name);
      const ImageFacts facts = check_image(bytes_of(image_file(name)), name);
      ASSERT_THAT((std::vector{image.height, image.width, facts.height, facts.width}),
                  ElementsAre(16, 32, 16, 32));
      expect_corners(image, expected);
    }
  }
  expect_corners(decode("veiled.png", {Alpha::drop}), colours);
}

TEST(Decode, NetpbmIsScaledByItsMaxval) {
  using namespace std::string_literals;
  EXPECT_THAT(pixels_of("P5\n2 1\n1000\n\x01\x90\x03\xe8"), ElementsAre(102, 102, 102, 255, 255, 255));
  EXPECT_THAT(pixels_of("P6 1 1 15\n\0\5\17"s), ElementsAre(0, 85, 255));
  EXPECT_THAT(pixels_of("P3\r\n# GIMP\r\n1 1\r\n5\r\n1 2 3\r\n"), ElementsAre(51, 102, 153));
  EXPECT_THAT(pixels_of("P4\n2 1\n\x80"), ElementsAre(0, 0, 0, 255, 255, 255));
  EXPECT_THAT(pixels_of("P5\n512 512\n65535\n" + std::string(1 << 19, '\x40')), ::testing::Each(0x40));
}

TEST(Decode, ABitmapMayHaveAPaletteMasksOrItsTopRowFirst) {
  const auto bmp = [](int height, int bits, int compression, const std::string& table,
                      const std::string& rows) {
    return "BM" + raw(0) + raw(0) + raw(54 + static_cast<int>(table.size())) + raw(40) + raw(1) +
           raw(height) + raw(bits << 16 | 1) + raw(compression) + std::string(20, 0) + table + rows;
  };
  const std::string palette = raw(0x010203) + raw(0x040506);
  EXPECT_THAT(pixels_of(bmp(2, 1, 0, palette, raw(0x80) + raw(0))), ElementsAre(1, 2, 3, 4, 5, 6));
  EXPECT_THAT(pixels_of(bmp(-2, 4, 0, palette, raw(0x10) + raw(0))), ElementsAre(4, 5, 6, 1, 2, 3));
  EXPECT_THAT(pixels_of(bmp(1, 16, 0, "", raw(0x7c1f))), ElementsAre(255, 0, 255));
  EXPECT_THAT(pixels_of(bmp(1, 16, 3, raw(0xf800) + raw(0x7e0) + raw(0x1f), raw(0x7e0))),
              ElementsAre(0, 255, 0));
  EXPECT_THAT(pixels_of(bmp(1, 32, 0, "", raw(0x010203))), ElementsAre(1, 2, 3));
  EXPECT_THAT(pixels_of(bmp(2, 32, 0, "", raw(0x010203) + raw(0xff010203))),
              ElementsAre(1, 2, 3, 255, 255, 255));
  EXPECT_THAT(image_refusal(bmp(1, 8, 4, palette, raw(0))), HasSubstr("unusual compression"));
}

TEST(Decode, APngMayBeInterlacedAndHaveAWrongChecksum) {
  using namespace std::string_literals;
  // PyPNG wrote these three rows of two-bit greys.
  std::string file =
      "\x89\x50\x4e\x47\x0d\x0a\x1a\x0a\x00\x00\x00\x0d\x49\x48\x44\x52\x00\x00\x00\x03\x00\x00\x00\x03"
      "\x02\x00\x00\x00\x01\x4e\xf4\xc2\x54\x00\x00\x00\x14\x49\x44\x41\x54\x78\x9c\x63\x60\x60\x68\x60"
      "\x28\x60\x70\x60\x60\x60\x78\x02\x00\x09\xc0\x02\x15\x9d\x58\x99\xa7\x00\x00\x00\x00\x49\x45\x4e"
      "\x44\xae\x42\x60\x82"s;
  std::vector<uint8_t> expected;
  for (const int grey : {0, 1, 2, 3, 2, 1, 1, 0, 3}) expected.insert(expected.end(), 3, 85 * grey);
  EXPECT_EQ(pixels_of(file), expected);
  ++file[file.find("IDAT") - 5];
  EXPECT_EQ(pixels_of(file), expected);
  EXPECT_THAT(image_refusal(file.replace(12, 4, "CgBI")), HasSubstr("iOS app"));
}

TEST(Decode, APixelRangeSpreadsFewBitsOverEight) {
  expect_corners(decode("twelve-bits.png", {.range = {1000, 1300}}),
                 {0, 0, 0, 85, 85, 85, 170, 170, 170, 255, 255, 255});
}

TEST(Decode, AJpegMayHavePaddingOrLackItsEndMark) {
  const std::string whole = image_file("colour.jpg");
  const std::string body = whole.substr(0, whole.size() - 2);
  for (const std::string& padded :
       {body + std::string("\1\2\3\xff\0\4\5\xff\xd9", 9), whole + std::string(900, 0), body})
    EXPECT_EQ(pixels_of(padded), pixels_of(whole));
}

TEST(Decode, AJpegIsDecodedNoLargerThanItIsUsed) {
  const Image image = decode_image(bytes_of(image_file("large.jpg")), "x", {}, Framing{{1, 64, 64, 3}});
  EXPECT_EQ(image.height, 128);
  expect_corners(image, corners_of(decode("colour.png")));
}

TEST(Decode, WhatCannotBeReadIsNamed) {
  EXPECT_THAT(image_refusal("\xff\x0a..."), HasSubstr("x.jpg: JPEG XL is not supported"));
  EXPECT_THAT(image_refusal(std::string("\0\0\0\30ftypheic", 12)), HasSubstr("damaged or cut HEIC"));
  EXPECT_THAT(image_refusal("<html>Not found</html>"), HasSubstr("not an image"));
  EXPECT_THAT(image_refusal(""), HasSubstr("empty"));
}

TEST(Decode, ACutFileIsRefusedOrHasLostNoPixel) {
  for (const char* name :
       {"colour.jpg", "colour-progressive.jpg", "colour.png", "colour.bmp", "colour.gif", "colour.ppm",
        "colour.webp", "colour.tif", "colour-exif2.tif", "grey-16bit.tif", "colour.heic", "colour.avif"}) {
    const std::string whole = image_file(name);
    const std::vector<uint8_t> pixels = pixels_of(whole);
    EXPECT_THAT(image_refusal(whole.substr(0, whole.size() * 2 / 3)), HasSubstr("damaged or cut")) << name;
    for (size_t size = 1; size<whole.size(); size += size + 40> whole.size() ? 1 : 13) {
      try {
        EXPECT_TRUE(pixels_of(whole.substr(0, size)) == pixels) << name << " at " << size;
      } catch (const BadImage&) {
      }
    }
  }
}

TEST(Decode, AnOversizedImageIsRefusedFromItsHeader) {
  using namespace std::string_literals;
  // Each writes a width and a height of 16,384 or so after a mark in the file.
  const auto patched = [](const char* name, const std::string& mark, size_t offset,
                          const std::string& bytes) {
    std::string file = image_file(name);
    return file.replace(file.find(mark) + offset, bytes.size(), bytes);
  };
  const std::string big = "\0\0\x40\0\0\0\x40\0"s;
  std::string tiff = patched("colour.tif", "\0\1\4\0\1\0\0\0"s, 8, raw(16384));
  tiff.replace(tiff.find("\1\1\4\0\1\0\0\0"s) + 8, 4, raw(16384));
  for (const std::string& file :
       {"P6\n20000 20000\n255\n"s, patched("colour.jpg", "\xff\xc0", 5, "\x40\0\x40\0"s),
        patched("colour.png", "IHDR", 4, big), patched("colour.gif", "GIF8", 6, "\0\x40\0\x40"s),
        patched("colour.bmp", "BM", 18, raw(16384) + raw(16384)),
        patched("colour.webp", "VP8L", 9, "\xff\xff\xff\x0f"), patched("colour.avif", "ispe", 8, big), tiff})
    EXPECT_THAT(image_refusal(file), HasSubstr("past the limit of 200 million"))
        << image_format(bytes_of(file));
}

TEST(Framing, ResamplesAsPillowDoes) {
  for (const auto& [name, resizing] : {std::pair{"noise-to-7.png", Resizing{}},
                                       {"noise-to-64.png", {}},
                                       {"noise-cropped.png", {.crop_fraction = 0.8}},
                                       {"noise-squashed.png", {Fit::squash, Filter::bicubic}}}) {
    const Image expected = decode(name);
    std::vector<uint8_t> pixels(expected.pixels.size());
    frame_image(decode("noise.png").view(), {{1, expected.height, expected.width, 3}, std::nullopt, resizing},
                pixels);
    // Pillow rounds between its two passes.
    for (size_t i = 0; i < pixels.size(); ++i) ASSERT_NEAR(pixels[i], expected.pixels[i], 1) << name;
  }
}

TEST(Framing, PaddingKeepsAllOfAnImageOnBlack) {
  const std::vector<uint8_t> wide(size_t{3} * 8 * 16, 200);
  std::vector<uint8_t> pixels(size_t{3} * 4 * 4), expected(pixels.size());
  frame_image({8, 16, wide.data()}, {{1, 4, 4, 3}, std::nullopt, {Fit::pad}}, pixels);
  std::fill_n(expected.begin() + 12, 24, 200);
  EXPECT_EQ(pixels, expected);
}

TEST(Framing, RandomCropsCoverTheirRange) {
  std::vector<uint8_t> coordinates;
  for (int i = 0; i < 256 * 256; ++i)
    coordinates.insert(coordinates.end(), {static_cast<uint8_t>(i / 256), static_cast<uint8_t>(i % 256), 0});
  for (const auto& [least, most] : {std::pair{0.08F, 1.0F}, {0.5F, 0.7F}}) {
    std::set<double> areas;
    std::vector<uint8_t> out(size_t{64} * 64 * 3);
    for (uint64_t draw = 0; draw < 300; ++draw) {
      frame_image({256, 256, coordinates.data()}, {{1, 64, 64, 3}, RandomCrop{Random(draw), least, most}},
                  out);
      const double height = (out[out.size() - 3] - out[0]) * 64.0 / 63;
      const double width = (out[out.size() - 2] - out[1]) * 64.0 / 63;
      EXPECT_NEAR(std::log(height / width), 0, std::log(4.0 / 3) + 0.03);
      areas.insert(height * width / (256 * 256));
    }
    EXPECT_NEAR(*areas.begin(), least + 0.01, 0.02);
    EXPECT_NEAR(*areas.rbegin(), 0.95 * most, 0.05);
  }
}

TEST(Folders, LitterAndOddNamesChangeNothing) {
  const Sandbox box;
  const std::string jpeg = image_file("colour.jpg");
  for (const char* name :
       {"Train/chat noir/a.JPG", "Train/chat noir/deeper/b.png", "Train/chat noir/no extension",
        "Train/犬/é.jpeg", "val/犬/a.jpg", "elsewhere/a.jpg"}) {
    box.write(name, jpeg);
  }
  for (const char* name : {"Train/.ipynb_checkpoints/a.jpg", "Train/__MACOSX/a.jpg", "Train/犬/._é.jpeg",
                           "Train/犬/Thumbs.db", "Train/犬/notes.txt", "Train/labels.csv"}) {
    box.write(name, "litter");
  }
  fs::create_directory_symlink(box / "elsewhere", box / "val/chat noir");
  fs::create_symlink(box / "elsewhere/a.jpg", box / "Train/犬/link.jpg");
  fs::create_directory_symlink(box / "Train/犬", box / "Train/犬/loop");
  const Data data = open_data({.data_dir = box.path()});
  EXPECT_THAT(data.class_names, ElementsAre("chat noir", "犬"));
  EXPECT_THAT(labels_of(*data.train), ElementsAre(0, 1, 0, 1, 0));
  EXPECT_THAT(labels_of(*data.val), ElementsAre(0, 1));
  EXPECT_THAT(data.notices, ElementsAre(HasSubstr("left out 1 image"), HasSubstr("Train/labels.csv"),
                                        HasSubstr("ignored 1 file")));
}

TEST(Folders, WithoutValATenthOfEachClassIsHeldOutBySeed) {
  const Sandbox box;
  for (uint32_t i = 0; i < 53; ++i)
    box.write(fmt::format("{}/{}.ppm", i < 50 ? "many" : "few", i), made_up_ppm(i, 4));
  const auto open = [&](uint64_t seed) { return open_data({.data_dir = box.path(), .seed = seed}); };
  EXPECT_EQ(open(1).train->size(), 47);
  EXPECT_THAT(labels_of(*open(1).val), ::testing::UnorderedElementsAre(0, 1, 1, 1, 1, 1));
  EXPECT_THAT(open(1).notices, ElementsAre(HasSubstr("6 images, chosen by --seed 1")));
  EXPECT_EQ(open(1).val->fingerprint(), open(1).val->fingerprint());
  EXPECT_NE(open(1).val->fingerprint(), open(2).val->fingerprint());
}

TEST(Folders, ProblemsAreNamedOrCounted) {
  const Sandbox box;
  const std::string folder = write_class_folders(box, 64);
  EXPECT_TRUE(open_data({.data_dir = box.path()}).train->is_large());
  const auto refusal = [&] { return refusal_of([&] { open_data({.data_dir = folder}); }); };
  box.write("photos/train/1/cut.jpg", image_file("colour.jpg").substr(0, 650));
  EXPECT_THAT(refusal(),
              ::testing::AllOf(HasSubstr("1/cut.jpg: it is a damaged"), HasSubstr("--skip-bad-images")));
  fs::create_symlink("gone", box / "photos/val/2/dangling.png");
  const Data skipped = open_data({.data_dir = folder, .skip_bad_images = true});
  EXPECT_EQ(skipped.train->size(), 20);
  EXPECT_THAT(skipped.problems, SizeIs(2));

  fs::create_directory(box / "photos/train/Extra");
  EXPECT_THAT(refusal(), HasSubstr("train/Extra is empty"));
  EXPECT_THAT(open_data({.data_dir = folder, .use = DataSpec::Use::check}).problems, SizeIs(3));
  fs::remove(box / "photos/train/Extra");
  box.write("photos/val/Extra/a.ppm", made_up_ppm(0, 4));
  EXPECT_THAT(refusal(), HasSubstr("val has Extra, which"));
}

TEST(Folders, AnImageThatGoesBadLaterIsNamedOrSkipped) {
  const Sandbox box;
  const std::string folder = write_class_folders(box, 32);
  const Data strict = open_data({.data_dir = folder});
  const Data lenient = open_data({.data_dir = folder, .skip_bad_images = true});
  box.write("photos/train/0/00.ppm", "gone bad");
  std::vector<uint8_t> pixels(3072);
  EXPECT_THAT(refusal_of([&] { strict.train->read(0, {kSmallImage}, pixels); }), HasSubstr("00.ppm"));
  EXPECT_FALSE(lenient.train->read(0, {kSmallImage}, pixels));
}

TEST(Folders, ImagesAreKeptInMemoryAsFarAsTheyFitAndAreTheSame) {
  const Sandbox box;
  const Data data = open_data({.data_dir = write_class_folders(box, 200), .skip_bad_images = true});
  for (const Framing& framing :
       {Framing{kSmallImage}, Framing{{1, 64, 64, 3}, RandomCrop{Random(1), 0.6F}}}) {
    write_class_folders(box, 200);
    const auto read = [&](int64_t index) {
      std::vector<uint8_t> pixels(framing.shape.elements());
      return data.train->read(index, framing, pixels) ? pixels : std::vector<uint8_t>{};
    };
    data.train->keep_in_memory(0);
    const std::vector<uint8_t> from_disk = read(0);
    data.train->keep_in_memory(framing.crop ? 40'000 : 4000);
    EXPECT_EQ(read(0), from_disk);
    read(1);
    fs::remove_all(box / "photos");
    EXPECT_EQ(read(0), from_disk);
    EXPECT_THAT(read(1), SizeIs(0));
  }
}

TEST(RecordIo, PutsTheMagicWordsBack) {
  const Sandbox box;
  std::string image = made_up_ppm(1, 32);
  for (const size_t at : {16, 2400, 2404}) image.replace(at, 4, raw(0xced7230aU));
  box.write("my_train.rec", record_of(2, image) + record_of(1, image, true));
  box.write("my_val.rec", record_of(0, image_file("colour.jpg")));
  const Data data = open_data({.data_dir = box.path()});
  EXPECT_THAT(data.class_names, ElementsAre("0", "1", "2"));
  EXPECT_THAT(labels_of(*data.train), ElementsAre(2, 1));
  std::vector<uint8_t> pixels(3072);
  for (const int index : {0, 1}) {
    data.train->read(index, {kSmallImage}, pixels);
    EXPECT_EQ(std::string(pixels.begin(), pixels.end()), image.substr(image.size() - 3072));
  }
}

TEST(RecordIo, DamageIsNamedOrSkipped) {
  const Sandbox box;
  const std::string good = record_of(1, made_up_ppm(0, 4));
  DataSpec spec{.data_train = box / "train.rec", .data_val = box.write("val.rec", good)};
  const auto refusal = [&](const std::string& content) {
    box.write("train.rec", content);
    return refusal_of([&] { open_data(spec); });
  };
  const std::string second = fmt::format("train.rec, the record at byte {}: ", good.size());
  EXPECT_THAT(refusal("not records"), HasSubstr("not a RecordIO file"));
  EXPECT_THAT(refusal(good + good.substr(0, 30)), HasSubstr(second + "the file ends inside it"));
  EXPECT_THAT(refusal(good + record_of(0.5F, "x")), HasSubstr(second + "its label 0.5"));
  EXPECT_THAT(refusal(good + record_of(0, "text")), HasSubstr(second + "it is not an image"));
  EXPECT_THAT(refusal(record_of(0, made_up_ppm(0, 4))), HasSubstr("the classes differ"));
  EXPECT_THAT(refusal(good + "????" + good.substr(4) + good), HasSubstr(second + "it is damaged"));
  spec.skip_bad_images = true;
  EXPECT_EQ(open_data(spec).train->size(), 2);
}

}  // namespace
}  // namespace trainctl::testing
