#include "data/cifar.h"
#include "data/folders.h"
#include "data/recordio.h"
#include "data/shapes.h"
#include "lib/core/error.h"
#include "lib/os/machine.h"

namespace trainctl {
namespace {

bool allows(const DataSpec& spec, const char* dataset) {
  return spec.dataset == "auto" || spec.dataset == dataset;
}

Data open_folder(const DataSpec& spec) {
  const fs::path folder = spec.data_dir;
  if (spec.dataset == "shapes")
    refuse("--dataset shapes is built in and reads no --data-dir. Drop one of the two");
  if (!fs::is_directory(folder)) {
    refuse("--data-dir {} {}", spec.data_dir,
           fs::exists(folder) ? "is a file. Unpack an archive first, or pass a .rec file as --data-train"
                              : "does not exist. Check the path");
  }
  for (const Cifar& set : cifar_sets()) {
    if (const auto found = allows(spec, set.name) ? find_cifar(set, folder) : std::nullopt)
      return read_cifar(set, *found, spec);
  }
  if (allows(spec, "recordio")) {
    if (const auto [train, val] = find_recordio(folder); !train.empty() || !val.empty())
      return read_recordio(train, val, spec);
  }
  if (const auto found = allows(spec, "folder") ? find_class_folders(folder) : std::nullopt)
    return read_class_folders(*found, spec);
  refuse(
      "--data-dir {} holds no {} data. It should hold CIFAR's .bin files, .rec files, or a folder of images "
      "for each class",
      spec.data_dir, spec.dataset == "auto" ? "known" : spec.dataset);
}

}  // namespace

Data open_data(const DataSpec& spec) {
  if (!spec.data_train.empty() || !spec.data_val.empty()) {
    if (!allows(spec, "recordio") || !spec.data_dir.empty()) {
      refuse("--data-train and --data-val name RecordIO files. Drop {}",
             spec.data_dir.empty() ? "--dataset" : "--data-dir");
    }
    return read_recordio(spec.data_train, spec.data_val, spec);
  }
  if (!spec.data_dir.empty()) return open_folder(spec);
  if (spec.dataset == "shapes") return make_shapes(spec);
  if (spec.dataset == "folder" || spec.dataset == "recordio")
    refuse("--dataset {} needs its files. Pass --data-dir", spec.dataset);

  const Cifar& set = cifar_sets()[spec.dataset == "cifar100" ? 1 : 0];
  if (const auto folder = find_cifar(set, cache_directory())) return read_cifar(set, *folder, spec);
  const std::string remedy = fmt::format("Run `trainctl data fetch {}`, or pass --data-dir", set.name);
  if (spec.dataset != "auto") refuse("--dataset {} is not in the cache. {}", spec.dataset, remedy);
  Data data = make_shapes(spec);
  data.notices.push_back("no CIFAR-10 here, so training on the built-in shapes. " + remedy);
  return data;
}

}  // namespace trainctl
