#include "data/mnist.h"

#include <arpa/inet.h>

#include <boost/algorithm/string/replace.hpp>

#include "data/archive.h"
#include "data/encoded.h"
#include "data/splits.h"

namespace trainctl {
namespace {

/// An IDX file of bytes: a mark, the extent of each dimension, and the values.
class IdxFile {
 public:
  IdxFile(const fs::path& path, uint32_t dimensions) : bytes_(read_uncompressed(path, size_t{2} << 30)) {
    constexpr uint32_t kMarkOfBytes = 0x800;
    const size_t start = 4 * (1 + size_t{dimensions});
    if (bytes_.size() < start || ntohl(load<uint32_t>(bytes_)) != kMarkOfBytes + dimensions)
      refuse("{} is not an IDX file of {}. Download it again", path.string(),
             dimensions == 1 ? "labels" : "images");
    double expected = 1;
    for (size_t at = 4; at < start; at += 4)
      expected *= extents.emplace_back(ntohl(load<uint32_t>(bytes_, at)));
    values = std::span(bytes_).subspan(start);
    if (expected == 0 || static_cast<double>(values.size()) != expected)
      refuse("{} is cut or damaged: it holds {} values, and its header says {:.0f}. Download it again",
             path.string(), values.size(), expected);
  }

  std::vector<uint32_t> extents;
  ByteSpan values;

 private:
  Bytes bytes_;
};

fs::path labels_beside(const fs::path& images) {
  std::string name = images.filename();
  boost::replace_last(name, "images", "labels");
  boost::replace_last(name, "idx3", "idx1");
  return images.parent_path() / name;
}

/// Gives each image as a PGM file.
class IdxStore final : public ImageStore {
 public:
  explicit IdxStore(const fs::path& images)
      : path_(images),
        images_(images, 3),
        labels_(labels_beside(images), 1),
        header_(fmt::format("P5\n{} {}\n255\n", images_.extents[2], images_.extents[1])) {
    if (size() != labels_.extents[0])
      refuse("{} has {} images, and {} has {} labels. Download both again", images.string(), size(),
             labels_beside(images).string(), labels_.extents[0]);
  }

  int64_t size() const { return images_.extents[0]; }
  int label(int64_t item) const override { return static_cast<int>(labels_.values[item]); }
  std::string name(int64_t item) const override { return fmt::format("{}, image {}", path_.string(), item); }
  std::string key(int64_t item) const override { return std::to_string(item); }

  Bytes read(int64_t item, size_t most) const override {
    const size_t pixels = images_.values.size() / size();
    Bytes file = copy_of(bytes_of(header_));
    append(file, images_.values.subspan(item * pixels, pixels));
    file.resize(std::min(most, file.size()));
    return file;
  }
  Bytes read_end(int64_t item) const override {
    const Bytes file = read(item, SIZE_MAX);
    return copy_of(std::span(file).last(std::min(kEndBytes, file.size())));
  }

 private:
  fs::path path_;
  IdxFile images_, labels_;
  std::string header_;
};

Selection all_images_of(const fs::path& file) {
  if (file.empty()) return {};
  const auto store = std::make_shared<IdxStore>(file);
  return first_items(store, store->size());
}

}  // namespace

std::optional<Data> read_mnist(const std::vector<fs::path>& files, const DataSpec& spec) {
  fs::path train, test;
  for (const fs::path& file : files) {
    const std::string name = file.filename();
    if (name.find("idx3-ubyte") == std::string::npos) continue;
    if (file.extension() == ".gz" && fs::exists(fs::path(file).replace_extension())) continue;
    fs::path& part = split_name(name).role == SplitName::Role::train ? train : test;
    if (!part.empty())
      refuse("{} and {} are of two data sets. Pass a folder that holds one as --data-dir", part.string(),
             file.string());
    part = file;
  }
  if (train.empty()) return std::nullopt;
  Data data{.name = kMnistName};
  Parts parts{.train = all_images_of(train), .test = all_images_of(test)};
  for (int label = 0; label < std::max(classes_in(parts.train), classes_in(parts.test)); ++label)
    data.class_names.push_back(std::to_string(label));
  open_encoded(data, std::move(parts), spec);
  return data;
}

}  // namespace trainctl
