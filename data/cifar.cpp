#include "data/cifar.h"

#include <algorithm>

#include "data/conversion.h"
#include "lib/base/core/error.h"
#include "lib/base/os/text_file.h"
#include "lib/base/text/text.h"

namespace trainctl {
namespace {

constexpr size_t kPlaneBytes = size_t{32} * 32;

size_t record_bytes(const Cifar& set) { return set.label_bytes + 3 * kPlaneBytes; }

std::string remedy(const Cifar& set) {
  return fmt::format("Unpack {} again, or run `trainctl data fetch {}`", set.archive, set.name);
}

InputFile open_batch(const Cifar& set, const fs::path& path) {
  if (!fs::exists(path)) refuse("{} is missing. {}", path.string(), remedy(set));
  InputFile file(path);
  if (file.size() == 0) refuse("{} is empty. {}", path.string(), remedy(set));
  if (file.size() % record_bytes(set) == 0) return file;
  constexpr std::byte kPickleStart{0x80};
  if (file.read(0, 1)[0] == kPickleStart)
    refuse("{} is the pickled (Python) version, under the name of a binary file. Drop the .bin from its name",
           path.string());
  refuse("{} is cut short: {} bytes are not a whole number of {}-byte records. {}", path.string(),
         file.size(), record_bytes(set), remedy(set));
}

std::unique_ptr<Dataset> read_split(const Cifar& set, const fs::path& folder, const char* names,
                                    int64_t limit) {
  std::vector<uint8_t> record(record_bytes(set));
  std::vector<InputFile> files;
  int64_t records = 0;
  for (const std::string& name : split(names, " ")) {
    records +=
        static_cast<int64_t>(files.emplace_back(open_batch(set, folder / name)).size() / record.size());
  }
  if (limit > 0) records = std::min(records, limit);
  auto dataset = std::make_unique<MemoryDataset>();
  dataset->reserve(records);
  for (const InputFile& file : files) {
    for (size_t offset = 0; offset < file.size() && dataset->size() < records; offset += record.size()) {
      file.read(offset, writable_bytes_of(record));
      const int label = record[set.label_bytes - 1];
      if (label >= set.classes) {
        refuse("{}: record {} has label {}, and labels run from 0 to {}. {}", file.path().string(),
               offset / record.size() + 1, label, set.classes - 1, remedy(set));
      }
      uint8_t* pixels = dataset->add(label).data();
      const uint8_t* planes = record.data() + set.label_bytes;
      for (size_t i = 0; i < kPlaneBytes; ++i) {
        for (size_t channel = 0; channel < 3; ++channel) *pixels++ = planes[channel * kPlaneBytes + i];
      }
    }
  }
  return dataset;
}

std::vector<std::string> read_class_names(const Cifar& set, const fs::path& path) {
  const bool has_file = fs::exists(path);
  std::vector<std::string> names = has_file ? read_lines(path) : split(set.default_names, " ");
  std::erase(names, "");
  if (has_file && std::ssize(names) != set.classes) {
    refuse("{} names {} classes, not {}. Put one name on each line, or delete the file", path.string(),
           names.size(), set.classes);
  }
  while (std::ssize(names) < set.classes) names.push_back(std::to_string(names.size()));
  return names;
}

}  // namespace

const std::array<Cifar, 2>& cifar_sets() {
  static constexpr std::array<Cifar, 2> kSets{{
      {"cifar10", 10, 1, "cifar-10-batches-bin",
       "data_batch_1.bin data_batch_2.bin data_batch_3.bin data_batch_4.bin data_batch_5.bin",
       "test_batch.bin", "batches.meta.txt", "airplane automobile bird cat deer dog frog horse ship truck",
       "cifar-10-batches-py", "batches.meta", "cifar-10-binary.tar.gz", "c32a1d4ab5d03f1284b67883e8d87530"},
      {"cifar100", 100, 2, "cifar-100-binary", "train.bin", "test.bin", "fine_label_names.txt", "",
       "cifar-100-python", "meta", "cifar-100-binary.tar.gz", "03b5dce01913d631647c71ecec9e9cb8"},
  }};
  return kSets;
}

std::optional<fs::path> find_cifar(const Cifar& set, const fs::path& path) {
  std::error_code unreadable;
  for (const fs::path& folder : {path, path / set.folder}) {
    for (const std::string& name : split(fmt::format("{} {}", set.train_files, set.val_file), " ")) {
      if (fs::exists(folder / name, unreadable)) return folder;
    }
  }
  return std::nullopt;
}

Data read_cifar(const Cifar& set, const fs::path& folder, const DataSpec& spec) {
  return {.name = set.name,
          .class_names = read_class_names(set, folder / set.names_file),
          .train = spec.wants_training_examples() ? read_split(set, folder, set.train_files, spec.train_limit)
                                                  : std::make_unique<MemoryDataset>(),
          .val = read_split(set, folder, set.val_file, spec.val_limit),
          .validates_on_test = true};
}

std::optional<Data> read_pickled_cifar(Cifar set, const fs::path& path, const DataSpec& spec) {
  std::error_code unreadable;
  for (const fs::path& folder : {path, path / set.pickled_folder}) {
    const std::vector<std::string> batches = split(fmt::format("{} {}", set.train_files, set.val_file), " ");
    if (!fs::is_regular_file(folder / fs::path(batches.front()).stem(), unreadable)) continue;
    std::map<fs::path, std::string> targets;
    for (const std::string& batch : batches) targets[folder / fs::path(batch).stem()] = batch;
    const bool has_names = fs::exists(folder / set.pickled_names_file);
    if (has_names) targets[folder / set.pickled_names_file] = set.names_file;
    const fs::path binary = converted_by_python("cifar", targets);
    // People write their own images in this form too, with classes of their own.
    if (has_names)
      set.classes = static_cast<int>(std::ranges::count(read_utf8(binary / set.names_file, 1 << 20), '\n'));
    return read_cifar(set, binary, spec);
  }
  return std::nullopt;
}

}  // namespace trainctl
