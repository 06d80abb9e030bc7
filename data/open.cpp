#include "data/cifar.h"
#include "data/folders.h"
#include "data/image_files.h"
#include "data/mnist.h"
#include "data/packed.h"
#include "data/recordio.h"
#include "data/shapes.h"
#include "data/weaves.h"
#include "lib/base/core/error.h"
#include "lib/base/core/fingerprint.h"
#include "lib/base/os/machine.h"

namespace trainctl {
namespace {

bool allows(const DataSpec& spec, const char* dataset) {
  return spec.dataset == "auto" || spec.dataset == dataset;
}

/// None in a folder of images. A picture or two may only illustrate the data.
std::vector<fs::path> files_in_place_of_images(const fs::path& folder) {
  constexpr size_t kMostIllustrations = 2;
  const FoundImages found = images_under(folder, kMostIllustrations + 1);
  if (found.paths.size() > kMostIllustrations) return {};
  std::vector<fs::path> files;
  for (const std::string& file : found.other_files) files.push_back(folder / file);
  return files;
}

Data open_folder(const DataSpec& spec, int times_unpacked = 0);

Data open_unpacked(DataSpec spec, const fs::path& folder, int times_unpacked) {
  constexpr int kDeepestPacking = 2;
  if (times_unpacked > kDeepestPacking)
    refuse("--data-dir holds archives within archives within archives. Unpack the outer ones yourself");
  spec.data_dir = folder;
  return open_folder(spec, times_unpacked);
}

Data open_folder(const DataSpec& spec, int times_unpacked) {
  const fs::path folder = spec.data_dir;
  if (spec.dataset.starts_with("shapes") || spec.dataset == "weaves")
    refuse("--dataset {} is built in and reads no --data-dir. Drop one of the two", spec.dataset);
  if (!fs::exists(folder)) refuse("--data-dir {} does not exist. Check the path", spec.data_dir);
  if (!fs::is_directory(folder)) {
    const fs::path file = fs::absolute(folder);
    if (const auto unpacked = unpacked_data(file.parent_path(), {file}))
      return open_unpacked(spec, *unpacked, 1);
    refuse(
        "--data-dir {} is a file, and no archive or parquet file. Pass its folder, or a .rec file as "
        "--data-train",
        spec.data_dir);
  }
  for (const Cifar& set : cifar_sets()) {
    if (!allows(spec, set.name)) continue;
    if (const auto found = find_cifar(set, folder)) return read_cifar(set, *found, spec);
    if (auto pickled = read_pickled_cifar(set, folder, spec)) return std::move(*pickled);
  }
  if (allows(spec, "recordio")) {
    if (const auto [train, val] = find_recordio(folder); !train.empty() || !val.empty())
      return read_recordio(train, val, spec);
  }
  const std::vector<fs::path> files = files_in_place_of_images(folder);
  if (auto digits = allows(spec, kMnistName) ? read_mnist(files, spec) : std::nullopt)
    return std::move(*digits);
  if (const auto unpacked = unpacked_data(folder, files))
    return open_unpacked(spec, *unpacked, times_unpacked + 1);
  if (const auto found = allows(spec, "folder") ? find_splits(spec) : std::nullopt)
    return read_image_files(*found, spec);
  refuse(
      "--data-dir {} holds no {} data. It should hold a folder of images for each class, images and a CSV of "
      "their labels, archives of either, or the files of CIFAR, MNIST, WebDataset, parquet or RecordIO",
      spec.data_dir, spec.dataset == "auto" ? "known" : spec.dataset);
}

Data open_any(const DataSpec& spec) {
  if (!spec.data_train.empty() || !spec.data_val.empty()) {
    if (!allows(spec, "recordio") || !spec.data_dir.empty()) {
      refuse("--data-train and --data-val name RecordIO files. Drop {}",
             spec.data_dir.empty() ? "--dataset" : "--data-dir");
    }
    return read_recordio(spec.data_train, spec.data_val, spec);
  }
  if (!spec.data_dir.empty()) return open_folder(spec);
  if (spec.dataset.starts_with("shapes")) return make_shapes(spec);
  if (spec.dataset == "weaves") return make_weaves(spec);
  if (is_of_image_files(spec.dataset)) refuse("--dataset {} needs its files. Pass --data-dir", spec.dataset);

  const Cifar& set = cifar_sets()[spec.dataset == "cifar100" ? 1 : 0];
  if (const auto folder = find_cifar(set, cache_directory())) return read_cifar(set, *folder, spec);
  const std::string remedy = fmt::format("Run `trainctl data fetch {}`, or pass --data-dir", set.name);
  if (spec.dataset != "auto") refuse("--dataset {} is not in the cache. {}", spec.dataset, remedy);
  Data data = make_shapes(spec);
  data.notices.push_back("no CIFAR-10 here, so training on the built-in shapes. " + remedy);
  return data;
}

void check_labels(const Dataset& examples, const Data& data, int classes) {
  for (int64_t index = 0; index < examples.size(); ++index) {
    if (examples.label(index) < classes) continue;
    refuse("--num-classes {} is below the data's {}: {} has label {}. Drop the flag, or mend that label",
           classes, data.class_names.size(), examples.name(index), examples.label(index));
  }
}

}  // namespace

Data open_data(const DataSpec& spec) {
  if (!spec.tones.is_sound()) refuse("--pixel-range takes the values of black and of white, such as 0,4095");
  Data data = open_any(spec);
  if (data.name.starts_with("shapes") || data.name == "weaves")
    data.content = fingerprint(bytes_of(data.name));
  if (data.name != "folder" &&
      ((spec.class_depth && !spec.inherits_class_depth) ||
       !(spec.val_dir + spec.labels + spec.val_labels + spec.label_column).empty())) {
    refuse(
        "--val-dir, --labels, --val-labels, --label-column and --class-depth are for image files under "
        "--data-dir, "
        "not {}. Drop them, or add --dataset folder",
        data.name);
  }
  if (spec.use == DataSpec::Use::training && spec.classes > 0 &&
      spec.classes < std::ssize(data.class_names)) {
    for (const Dataset* part : {data.train.get(), data.val.get()}) check_labels(*part, data, spec.classes);
  }
  if (spec.use == DataSpec::Use::test_part) {
    if (!data.test && !data.validates_on_test)
      refuse(
          "the data has no labelled test part besides the validation images. Drop --test, or pass other "
          "images as --data-dir");
    if (data.test) data.val = std::move(data.test);
  }
  return data;
}

}  // namespace trainctl
