#include "data/cifar.h"

#include <algorithm>

#include "lib/core/error.h"
#include "lib/core/text.h"

namespace trainctl {
namespace {

constexpr int kClasses = 10;
constexpr size_t kPlaneBytes = size_t{32} * 32;
constexpr size_t kRecordBytes = 1 + 3 * kPlaneBytes;
constexpr const char* kRemedy = "Unpack cifar-10-binary.tar.gz again";

[[noreturn]] void refuse_pickled(const fs::path& path) {
  refuse("{} is the pickled (Python) version of CIFAR-10. Use the binary version, cifar-10-binary.tar.gz",
         path.string());
}

InputFile open_batch(const fs::path& path) {
  if (!fs::exists(path)) refuse("{} is missing. {}", path.string(), kRemedy);
  InputFile file(path);
  if (file.size() == 0) refuse("{} is empty. {}", path.string(), kRemedy);
  if (file.size() % kRecordBytes == 0) return file;
  constexpr std::byte kPickleStart{0x80};
  if (file.read(0, 1)[0] == kPickleStart) refuse_pickled(path);
  refuse("{} is cut short: {} bytes are not a whole number of {}-byte records. {}", path.string(),
         file.size(), kRecordBytes, kRemedy);
}

std::unique_ptr<Dataset> read_split(const fs::path& folder, const std::vector<std::string>& names,
                                    int64_t limit) {
  std::vector<InputFile> files;
  int64_t records = 0;
  for (const std::string& name : names) {
    records += static_cast<int64_t>(files.emplace_back(open_batch(folder / name)).size() / kRecordBytes);
  }
  if (limit > 0) records = std::min(records, limit);
  auto dataset = std::make_unique<MemoryDataset>(kSmallImage);
  dataset->reserve(records);
  std::vector<uint8_t> record(kRecordBytes);
  for (const InputFile& file : files) {
    for (size_t offset = 0; offset < file.size() && dataset->size() < records; offset += kRecordBytes) {
      file.read(offset, writable_bytes_of(record));
      if (record[0] >= kClasses) {
        refuse("{}: record {} has label {}, and labels run from 0 to {}. {}", file.path().string(),
               offset / kRecordBytes + 1, record[0], kClasses - 1, kRemedy);
      }
      uint8_t* pixels = dataset->add(record[0]).data();
      const uint8_t* planes = record.data() + 1;
      for (size_t i = 0; i < kPlaneBytes; ++i) {
        for (size_t channel = 0; channel < 3; ++channel) *pixels++ = planes[channel * kPlaneBytes + i];
      }
    }
  }
  return dataset;
}

std::vector<std::string> read_class_names(const fs::path& path) {
  if (!fs::exists(path)) return split("airplane automobile bird cat deer dog frog horse ship truck", " ");
  std::vector<std::string> names = read_lines(path);
  std::erase(names, "");
  if (names.size() != kClasses) {
    refuse("{} names {} classes, not {}. Put one name on each line, or delete the file", path.string(),
           names.size(), kClasses);
  }
  return names;
}

}  // namespace

std::optional<fs::path> find_cifar10(const fs::path& path) {
  std::error_code unreadable;
  for (const fs::path& folder : {path, path / "cifar-10-batches-bin"}) {
    for (const char* name : {"data_batch_1.bin", "data_batch_2.bin", "test_batch.bin"}) {
      if (fs::exists(folder / name, unreadable)) return folder;
    }
  }
  for (const fs::path& folder : {path, path / "cifar-10-batches-py"}) {
    if (fs::exists(folder / "data_batch_1", unreadable)) refuse_pickled(folder);
  }
  return std::nullopt;
}

Data read_cifar10(const fs::path& folder, const DataSpec& spec) {
  std::vector<std::string> batches;
  for (int number = 1; number <= 5; ++number) batches.push_back(fmt::format("data_batch_{}.bin", number));
  return {"cifar10",
          read_class_names(folder / "batches.meta.txt"),
          read_split(folder, batches, spec.train_limit),
          read_split(folder, {"test_batch.bin"}, spec.val_limit),
          {}};
}

}  // namespace trainctl
