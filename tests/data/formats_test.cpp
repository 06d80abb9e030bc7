#include "tests/support/cli.h"
#include "tests/support/photos.h"

// Archives, and the files of other libraries. tools/peer/check_foreign_files.py has parquet.
namespace trainctl::testing {
namespace {

using ::testing::AllOf;
using ::testing::ContainsRegex;

class ForeignData : public Cli {
 protected:
  void python(const std::string& script) const {
    box.write("make.py",
              "import gzip, io, os, pickle, struct, tarfile, zipfile\nimport numpy as np\n" + script);
    const Outcome outcome = run(box, "python3 make.py");
    ASSERT_EQ(outcome.status, 0) << outcome.err;
  }
  nlohmann::json data_of(const std::string& path) {
    const std::string folder = fmt::format("run{}", ++runs_);
    const Outcome outcome =
        run(box, fmt::format("trainctl train --network resnet8 --num-epochs 1 --data-dir {} --output-dir {}",
                             path, folder));
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return read_json(box / (folder + "/result.json"))["dataset"];
  }
  void expect_nothing_cached() const { EXPECT_TRUE(fs::is_empty(box / "cache/trainctl/converted")); }

 private:
  int runs_ = 0;
};

TEST_F(ForeignData, AnArchiveIsTheFolderThatItHolds) {
  write_classes(box, "photos/train", {4, 5}, {"cat", "chién"});
  write_classes(box, "photos/val", {2, 1}, {"cat", "chién"});
  fs::create_directory(box / "parts");
  python(R"(
import shutil
shutil.make_archive("all", "zip", ".", "photos")
shutil.make_archive("all", "gztar", "photos")
shutil.make_archive("parts/train", "zip", "photos", "train")
shutil.make_archive("parts/val", "xztar", "photos/val")
)");
  const nlohmann::json plain = data_of("photos");
  for (const char* path : {"all.zip", "all.tar.gz", "parts"}) EXPECT_EQ(data_of(path), plain) << path;
  const Outcome again = run(box, "trainctl eval run2");
  EXPECT_THAT(again.out, AllOf(HasSubstr("on 3 images"), HasSubstr("chién")));
  EXPECT_THAT(again.err, Not(HasSubstr("unpacking")));
  write_classes(box, "photos/val", {3, 3}, {"cat", "chién"});
  python("import shutil\nshutil.make_archive('all', 'zip', '.', 'photos')");
  EXPECT_EQ(data_of("all.zip")["val_examples"], 6);
}

TEST_F(ForeignData, AnArchiveThatIsCutOrReachesOutOrSwellsIsRefusedAndLeavesNothing) {
  write_classes(box, "photos", {9, 9});
  python(R"(
import shutil
for kind in ("zip", "gztar", "tar"):
    name = shutil.make_archive("cut", kind, "photos")
    os.truncate(name, os.path.getsize(name) // 3 - 7)
for name, member in (("up", "cat/../../../../../escaped"), ("root", os.path.abspath("escaped"))):
    with tarfile.open(f"{name}.tar", "w") as tar:
        tar.addfile(tarfile.TarInfo(member), io.BytesIO())
with tarfile.open("link.tar", "w") as tar:
    link = tarfile.TarInfo("cat")
    link.type, link.linkname = tarfile.SYMTYPE, os.getcwd()
    tar.addfile(link)
    tar.addfile(tarfile.TarInfo("cat/escaped"), io.BytesIO())
with zipfile.ZipFile("swells.zip", "w", zipfile.ZIP_DEFLATED) as bomb:
    bomb.writestr("cat/0.jpg", bytes(250_000_000))
)");
  for (const auto& [archive, cause] : {std::pair{"cut.zip", "cut or damaged"},
                                       {"cut.tar.gz", "cut or damaged"},
                                       {"cut.tar", "cut or damaged"},
                                       {"up.tar", "outside its folder"},
                                       {"root.tar", "outside its folder"},
                                       {"link.tar", "a link or a device"},
                                       {"swells.zip", "the limit"}}) {
    expect_refusal(fmt::format("trainctl data check {}", archive), cause);
    expect_nothing_cached();
  }
  EXPECT_EQ(run(box, "find . -name escaped").out, "");
}

TEST_F(ForeignData, ShardsOfWebDatasetGiveEachImageItsClass) {
  write_classes(box, "photos", {6, 6});
  python(R"(
os.mkdir("shards")
for shard, numbers in (("train-0000", (0, 1)), ("train-0001", (2, 3)), ("val-0000", (4,)), ("test-0000", (5,))):
    with tarfile.open(f"shards/{shard}.tar", "w") as tar:
        for index, (name, label) in enumerate([("cat", 10), ("dog", 2)] * len(numbers)):
            open("label", "w").write(f"{label}\n")
            tar.add("label", f"{index}.cls")
            tar.add(f"photos/{name}/{numbers[index // 2]}.ppm", f"{index}.left.ppm")
open("shards/classes.json", "w").write('{"2": "dog", "10": "cat"}')
)");
  EXPECT_THAT(run(box, "trainctl data check shards").out,
              ContainsRegex("dog +4 +1 +1 .*cat +4 +1 +1 .*duplicates: none"));
  run(box,
      "trainctl train --network resnet8 --data-dir shards --num-epochs 20 --lr 0.02 --best-by last "
      "--output-dir run");
  EXPECT_EQ(occurrences(run(box, "trainctl predict run photos/dog --top-k 1").out, ":  dog"), 6);
}

TEST_F(ForeignData, AShardKeepsItsSplitsAndReportsImagesWithoutAClass) {
  write_classes(box, "photos", {6, 6});
  python(R"(
with tarfile.open("shard.tar", "w") as tar:
    for index in range(12):
        key = f"{'test' if index < 4 else 'train'}/{index}"
        open("label", "w").write("-1" if index == 11 else str(index % 2))
        if index != 10:
            tar.add("label", f"{key}.cls")
        for ending in ("ppm", "mask.ppm") if index == 4 else ("ppm",):
            tar.add(f"photos/{['cat', 'dog'][index % 2]}/{index // 2}.ppm", f"{key}.{ending}")
with tarfile.open("shard.tar") as tar:
    open("cut.tar", "wb").write(open("shard.tar", "rb").read(tar.getmembers()[16].offset))
)");
  const Outcome checked = run(box, "trainctl data check shard.tar");
  EXPECT_THAT(checked.out + checked.err,
              AllOf(HasSubstr("2 classes, 4 training and 2 validation images, and 4 test images"),
                    HasSubstr("left out 3 images")));
  expect_refusal("trainctl data check cut.tar", "cut or damaged");
}

TEST_F(ForeignData, PickledCifarIsTheBinaryOneAndRunsNoCode) {
  write_cifar10(box, 4);
  python(R"(
os.makedirs("py/cifar-10-batches-py")
for protocol, name in zip((2, 3, 4, 5, 2, 4), ["test_batch"] + [f"data_batch_{k}" for k in range(1, 6)]):
    records = np.fromfile(f"cifar-10-batches-bin/{name}.bin", np.uint8).reshape(-1, 3073)
    labels = records[:, 0].astype(np.int64)
    batch = {b"data": records[:, 1:].copy(), "labels": [labels.tolist(), labels, list(labels)][protocol % 3]}
    pickle.dump(batch, open(f"py/cifar-10-batches-py/{name}", "wb"), protocol)
)");
  EXPECT_EQ(data_of("py"), data_of("cifar-10-batches-bin"));
  fs::remove_all(box / "cache");
  const std::string batch = "py/cifar-10-batches-py/data_batch_3";
  box.write(batch, read_text(box / batch).substr(0, 999));
  expect_refusal("trainctl data check py", "data_batch_3 is cut");
  box.write(batch, "cos\nsystem\n(S'touch ran'\ntR.");
  expect_refusal("trainctl data check py", "would run code: it calls os.system");
  EXPECT_FALSE(fs::exists(box / "ran"));
  expect_nothing_cached();
  expect_refusal(R"(sh -c 'exe=$(command -v trainctl); PATH=/nowhere "$exe" data check py')",
                 "needs python3");
}

TEST_F(ForeignData, MnistsFilesAreReadPlainOrCompressedAndNotMirrored) {
  python(R"(
for folder, write in (("plain/MNIST/raw", open), ("gz", lambda name, mode: gzip.open(name + ".gz", mode))):
    os.makedirs(folder)
    for split, count in (("train", 40), ("t10k", 10)):
        labels = np.uint8(np.arange(count) % 2)
        images = np.random.default_rng(count).integers(0, 60, (count, 28, 20), np.uint8)
        images[labels == 1, :, :10] += 190
        images[labels == 0, :, 10:] += 190
        with write(f"{folder}/{split}-images-idx3-ubyte", "wb") as file:
            file.write(struct.pack(">4I", 2051, count, 28, 20) + images.tobytes())
        with write(f"{folder}/{split}-labels-idx1-ubyte", "wb") as file:
            file.write(struct.pack(">2I", 2049, count) + labels.tobytes())
)");
  EXPECT_EQ(data_of("gz"), data_of("plain"));
  EXPECT_THAT(run(box, "trainctl data check gz").out,
              AllOf(HasSubstr("36 training and 4 validation images, and 10 test"), HasSubstr("all 20x28")));
  // The two classes are each other's mirror images.
  run(box,
      "trainctl train --network resnet8 --data-dir gz --batch-size 6 --num-epochs 6 --lr 0.02 --best-by last "
      "--output-dir run");
  EXPECT_EQ(read_json(box / "run/result.json")["test_accuracy"], 1);
  EXPECT_THAT(run(box, "trainctl eval run --test").out, HasSubstr("on 10 images"));
  const std::string images = "plain/MNIST/raw/train-images-idx3-ubyte";
  box.write(images, read_text(box / images).substr(0, 999));
  expect_refusal("trainctl data check plain", "train-images-idx3-ubyte is cut");
}

}  // namespace
}  // namespace trainctl::testing
