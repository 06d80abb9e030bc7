#include <fstream>
#include "tests/support/cli.h"

namespace trainctl::testing {
namespace {

std::string repeated(const std::string& piece, size_t times) {
  std::string text;
  for (size_t i = 0; i < times; ++i) text += piece;
  return text;
}

/// {"0":VALUE,"1":VALUE,...}
std::string object_of(int keys, const std::string& value) {
  std::string text = "{";
  for (int key = 0; key < keys; ++key) text += fmt::format("\"{}\":{},", key, value);
  text.back() = '}';
  return text;
}

class Limits : public Cli {
 protected:
  /// The caps are on processor time, which a busy machine does not stretch, and on memory that is written to.
  void expect_quick_refusal(const std::string& arguments, const std::string& message) {
#ifdef TRAINCTL_SANITIZED  // The sanitizers' own maps are far larger.
    const char* caps = "--cpu=60";
#else
    const char* caps = "--cpu=5 --data=300000000";
#endif
    expect_refusal(fmt::format("prlimit {} trainctl {}", caps, arguments), message);
  }

  /// Zeros follow the head, and take no room on the disk.
  void write_sparse(const std::string& name, const std::string& head, size_t size) const {
    fs::resize_file(box.write(name, head), size);
  }
};

TEST_F(Limits, Images) {
  write_class_folders(box, 8);
  const std::string train = "train --data-dir photos --batch-size 2 -j 1";
  write_sparse("photos/train/0/a.ppm", "P5\n20000 10001\n255\n", 100);
  expect_quick_refusal(train, "20000x10001 pixels are past the limit of 200 million");
  write_sparse("photos/train/0/a.ppm", "P5\n2 2\n255\n", size_t{3} << 30);
  expect_quick_refusal(train, "a.ppm: it is past the limit");
  expect_quick_refusal("train --image-shape 3,4097,32", "at most 4096");
}

TEST_F(Limits, Records) {
  constexpr uint32_t kLongestPart = (1U << 29) - 4;
  const std::string magic = raw(0xced7230aU);
  write_sparse("a.rec", magic + raw(1U << 29 | kLongestPart), 8 + size_t{kLongestPart});
  std::ofstream(box / "a.rec", std::ios::app) << magic + raw(3U << 29 | 4) + "more";
  expect_quick_refusal("train --data-train a.rec", "the record at byte 0: it is past the limit");
  box.write("b.rec", record_of(1e6F, made_up_ppm(0, 4)));
  expect_quick_refusal("train --data-train b.rec", "is not a whole number from 0 to 999999");
}

TEST_F(Limits, SafetensorsHeaders) {
  write_sparse("w", raw(uint64_t{100'000'001}) + "{", 200'000'000);
  expect_quick_refusal("eval w", "its header is past the limit of 100.0 MB");
  box.write("w", safetensors_bytes("{\"a\":" + repeated("[", 20'000'000)));
  expect_quick_refusal("eval w", "nests deeper than the limit of 32");
  box.write("w", safetensors_bytes(object_of(100'001, R"({"dtype":"U8","shape":[0],"data_offsets":[0,0]})")));
  expect_quick_refusal("eval w", "past the limit of 100,000 entries");
  box.write("w", safetensors_bytes(R"({"a":{"shape":[)" + repeated("1,", 20'000'000) + "1]}}"));
  expect_quick_refusal("eval w", "past the limit of 1,000,000 entries");
}

TEST_F(Limits, Json) {
  for (const auto& [text, message] :
       {std::pair{std::string(900'000, '['), "32 levels"}, {object_of(80'000, "0"), "limit"}}) {
    box.write("run/result.json", text);
    for (const char* command : {"compare run", "train --config run", "sweep run/result.json"})
      expect_quick_refusal(command, message);
  }
  write_sparse("run/result.json", "{", size_t{1} << 30);
  expect_quick_refusal("compare run", "the limit for such a file is 268,435,456");
  expect_quick_refusal("sweep run/result.json", "the limit for such a file is 1,048,576");
}

TEST_F(Limits, AMistakeOfAnyLengthGetsAShortMessage) {
  box.write("e.json", "{\"base\": {\"" + std::string(1'000'000, 'x') + "\": 1}}");
  expect_quick_refusal("sweep e.json", "xxx ... xxx");
  EXPECT_LT(run(box, "trainctl sweep e.json").err.size(), 2100);
}

TEST_F(Limits, Models) {
  const std::string train = "train --num-examples 8 --num-val-examples 8 --batch-size 8 --threads 1 ";
  expect_quick_refusal(train + "--network resnet1208", "past the limit of 1202 layers");
  expect_quick_refusal(train + "--num-classes 1000001", "at most 1000000");
  expect_quick_refusal(train + "--network densenet1198 --growth-rate 256", "past the limit of 1,000,000,000");
  expect_quick_refusal(train + "--network resnet50 --num-classes 1000000", "past the limit of 1,000,000,000");
  expect_quick_refusal(train + "--network resnet1202 --image-shape 3,4096,4096", "of memory on each device");
}

TEST_F(Limits, Ranks) {
  SKIP_WITHOUT("mpi");
  const std::string train = "train --kv-store dist_sync ";
  expect_quick_refusal(train + "-n 4096", "more than 4096 ranks");
  expect_quick_refusal(train + "-n 4000", "for this host alone");
  // Planning such a run is no harm.
  box.write(
      "e.json",
      R"({"base": {"kv-store": "dist_sync", "num-workers": 300, "num-examples": 600, "batch-size": 1}})");
  EXPECT_EQ(run(box, "trainctl sweep e.json --dry-run").status, 0);
  box.write("hosts", repeated("localhost\n", 4097));
  expect_quick_refusal(train + "-H hosts", "hosts:4097: more than 4096 slots");
  box.write("hosts", repeated("\n", 10'000'000));
  expect_quick_refusal(train + "-H hosts", "the limit for such a file is 1,048,576");
}

TEST_F(Limits, Grids) {
  const std::string values = "[" + repeated("0,", 999) + "0]";
  box.write("e.json",
            fmt::format(R"({{"grid": {{"lr": {0}, "mom": {0}, "wd": {0}, "seed": {0}}}}})", values));
  expect_quick_refusal("sweep e.json", "more than 10,000 runs");
  box.write("e.json", R"({"seeds": [)" + repeated("0,", 400'000) + "0]}");
  expect_quick_refusal("sweep e.json", "more than 10,000 runs");
}

TEST_F(Limits, Logs) {
  box.write("a.log", "Epoch[1000000] Validation-accuracy=0.5\n");
  expect_quick_refusal("compare a.log", "line 1: epoch 1000000 is past the limit");
  write_sparse("a.log", std::string(5000, ' '), size_t{1} << 30);
  expect_quick_refusal("compare a.log", "the limit for such a file is 268,435,456");
}

}  // namespace
}  // namespace trainctl::testing
