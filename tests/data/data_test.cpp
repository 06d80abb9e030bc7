#include <gmock/gmock.h>

#include <set>

#include "data/loader.h"
#include "data/sharding.h"
#include "tests/support/sandbox.h"

namespace trainctl::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

TEST(Cifar10, PlanesBecomeChannelsAndTheParentFolderServes) {
  const Sandbox box;
  write_cifar10(box, 2);
  box.write("cifar-10-batches-bin/test_batch.bin",
            "\7" + std::string(1024, 'r') + std::string(1023, 'g') + "G" + std::string(1024, 'b'));
  const Data data = open_data({.data_dir = box.path()});
  EXPECT_EQ(data.train->size(), 10);
  EXPECT_EQ(data.class_names.at(data.val->label(0)), "horse");
  std::vector<uint8_t> pixels(3072);
  data.val->read(0, {kSmallImage}, pixels);
  EXPECT_EQ(std::string(pixels.end() - 6, pixels.end()), "rgbrGb");
  EXPECT_EQ(open_data({.data_dir = box.path(), .train_limit = 3}).train->size(), 3);
}

TEST(Cifar10, ClassNamesAsEditorsSaveThem) {
  const Sandbox box;
  const std::string folder = write_cifar10(box, 1);
  box.write("cifar-10-batches-bin/batches.meta.txt",
            "\xEF\xBB\xBFz\r\nb\r\n\r\nc\r\nd\r\ne\r\nf\r\ng\r\nh\r\ni\r\nj k \r\n\r\n");
  EXPECT_THAT(open_data({.data_dir = folder}).class_names,
              ElementsAre("z", "b", "c", "d", "e", "f", "g", "h", "i", "j k"));
}

TEST(Cifar10, BadFilesAreNamed) {
  const Sandbox box;
  const auto refusal = [&] { return refusal_of([&] { open_data({.data_dir = box.path()}); }); };
  EXPECT_THAT(refusal(), HasSubstr("holds no known data"));
  box.write("cifar-10-batches-py/data_batch_1", "\x80\2}q");
  EXPECT_THAT(refusal(), HasSubstr("cifar-10-batches-py/data_batch_2: No such file"));
  write_cifar10(box, 2);
  const std::string name = "cifar-10-batches-bin/data_batch_3.bin";
  box.write(name, "");
  EXPECT_THAT(refusal(), HasSubstr("data_batch_3.bin is empty"));
  box.write(name, std::string(4000, '\1'));
  EXPECT_THAT(refusal(), HasSubstr("data_batch_3.bin is cut short"));
  box.write(name, "\x80\2}q renamed");
  EXPECT_THAT(refusal(), HasSubstr("data_batch_3.bin is the pickled"));
  box.write(name, std::string(3073, '\1') + std::string(3073, '\12'));
  EXPECT_THAT(refusal(), HasSubstr("data_batch_3.bin: record 2 has label 10"));
  fs::remove(box / name);
  EXPECT_THAT(refusal(), HasSubstr("data_batch_3.bin is missing"));
}

TEST(Cifar100, TakesTheFineLabel) {
  const Sandbox box;
  box.write("cifar-100-binary/train.bin", "\3\x63" + std::string(3072, 'x'));
  box.write("cifar-100-binary/test.bin", "\3\x07" + std::string(3072, 'x'));
  const Data data = open_data({.data_dir = box.path()});
  EXPECT_EQ(data.name, "cifar100");
  EXPECT_EQ(data.class_names.size(), 100);
  EXPECT_EQ(data.train->label(0), 99);
  EXPECT_EQ(data.val->label(0), 7);
}

TEST(Shapes, FollowTheSeed) {
  const auto shapes = [](uint64_t seed) { return open_data({"shapes", "", 20, 20, seed}); };
  EXPECT_EQ(shapes(1).train->fingerprint(), shapes(1).train->fingerprint());
  EXPECT_NE(shapes(1).train->fingerprint(), shapes(2).train->fingerprint());
  EXPECT_NE(shapes(1).train->fingerprint(), shapes(1).val->fingerprint());
}

TEST(Shapes, ComeInCifarsSizeToo) {
  const Data full = open_data({"shapes50k"});
  EXPECT_EQ(full.train->size(), 50'000);
  EXPECT_EQ(full.val->size(), 10'000);
  EXPECT_EQ(open_data({"shapes50k", "", 5120, 1}).train->fingerprint(),
            open_data({"shapes", "", 50'000, 1}).train->fingerprint());
}

TEST(Sharding, ShardsTakeConsecutivePartsOfWholeBatches) {
  const auto order = epoch_order(14, false, 0, 1);
  EXPECT_THAT(training_shard(order, 6, {0, 3}), ElementsAre(0, 1, 6, 7));
  EXPECT_THAT(training_shard(order, 6, {2, 3}), ElementsAre(4, 5, 10, 11));
}

TEST(Sharding, SkewedWorkersKeepTheirOwnExamplesInEveryEpoch) {
  std::vector<int> labels(103);
  for (size_t i = 0; i < labels.size(); ++i) labels[i] = static_cast<int>(i % 5 * 2);
  for (const double alpha : {0.001, 1.0, 1e6}) {
    const std::vector<int> owners = skewed_owners(labels, 4, alpha, 3);
    for (const int epoch : {1, 2}) {
      const auto order = dealt_to_owners(epoch_order(103, true, 3, epoch), owners, 4, 12);
      EXPECT_EQ(std::set(order.begin(), order.end()).size(), 96);
      for (int worker = 0; worker < 4; ++worker) {
        EXPECT_EQ(std::count(owners.begin(), owners.end(), worker), 25);
        for (const int64_t example : training_shard(order, 12, {worker, 4}))
          EXPECT_EQ(owners[example], worker);
      }
    }
  }
}

// Under Dirichlet(a) over C classes, two of a worker's examples share a class with chance (a + 1) / (C a +
// 1). Classes that run out, as they do at the end, even the shares a little.
TEST(Sharding, SkewedSharesFollowTheDirichlet) {
  constexpr int kClasses = 10;
  constexpr int kWorkers = 1000;
  constexpr int kEach = 20;
  std::vector<int> labels(size_t{kWorkers} * kEach);
  for (size_t i = 0; i < labels.size(); ++i) labels[i] = static_cast<int>(i % kClasses);
  for (const double alpha : {0.1, 1.0, 100.0}) {
    const std::vector<int> owners = skewed_owners(labels, kWorkers, alpha, 1);
    std::map<std::pair<int, int>, int> counts;
    double pairs = 0;
    for (size_t i = 0; i < labels.size(); ++i) pairs += 2 * counts[{owners[i], labels[i]}]++;
    EXPECT_NEAR(pairs / (kWorkers * kEach * (kEach - 1)) / ((alpha + 1) / (kClasses * alpha + 1)), 1, 0.08)
        << alpha;
  }
}

TEST(Sharding, EachEpochIsANewPermutation) {
  const auto first = epoch_order(50, true, 3, 1);
  EXPECT_THAT(first, ::testing::UnorderedElementsAreArray(epoch_order(50, false, 3, 1)));
  EXPECT_EQ(first, epoch_order(50, true, 3, 1));
  EXPECT_NE(first, epoch_order(50, true, 3, 2));
  EXPECT_NE(first, epoch_order(50, true, 4, 1));
}

TEST(Sharding, ValidationHasEachExampleOnce) {
  for (const int examples : {1, 2, 37}) {
    std::vector<int64_t> all;
    for (int shard = 0; shard < 5; ++shard) {
      for (const int64_t example : validation_shard(examples, {shard, 5})) all.push_back(example);
    }
    EXPECT_EQ(all, epoch_order(examples, false, 0, 1));
  }
}

/// Label, shifts, mirroring and a pixel of each example that a loader gives.
std::vector<std::array<int, 5>> load_all(const Dataset& dataset, int batch, int threads,
                                         const Augmentation& augmentation) {
  Loader loader(dataset, epoch_order(dataset.size(), false, 0, 1), {batch, 32, 32, 3}, augmentation, threads);
  std::vector<std::array<int, 5>> seen;
  for (int64_t i = 0; i < loader.batches(); ++i) {
    const Batch& next = loader.next();
    for (size_t row = 0; row < next.examples.size(); ++row) {
      const ExampleInfo& e = next.examples[row];
      if (e.label >= 0)
        seen.push_back({e.label, e.shift_y, e.shift_x, e.mirror, next.images[row * 3072 + 99]});
    }
  }
  return seen;
}

TEST(Loader, AugmentationDependsOnTheExampleAndEpochAlone) {
  const Data data = open_data({"shapes", "", 301, 1});
  const auto seen = load_all(*data.train, 7, 1, {true, true, 4, 9, 1});
  ASSERT_EQ(seen.size(), 301);
  EXPECT_EQ(seen, load_all(*data.train, 16, 5, {true, true, 4, 9, 1}));
  EXPECT_NE(seen, load_all(*data.train, 7, 1, {true, true, 4, 9, 2}));
  std::array<std::set<int>, 4> values;
  for (const auto& example : seen) {
    for (size_t field = 1; field < 4; ++field) values[field].insert(example[field]);
  }
  EXPECT_THAT(values[1], ElementsAre(-4, -3, -2, -1, 0, 1, 2, 3, 4));
  EXPECT_EQ(values[2], values[1]);
  EXPECT_THAT(values[3], ElementsAre(0, 1));
  for (const auto& example : load_all(*data.train, 7, 2, {.pad = 4}))
    EXPECT_EQ(example[1] | example[2] | example[3], 0);
}

}  // namespace
}  // namespace trainctl::testing
