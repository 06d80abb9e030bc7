#include "data/folders.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "data/encoded.h"
#include "lib/text/text.h"
#include "lib/text/units.h"

namespace trainctl {
namespace {

bool is_litter(const std::string& name) {
  const std::string lower = lower_case(name);
  return lower.starts_with('.') || has_word("thumbs.db desktop.ini __macosx @eadir lost+found", lower);
}

bool is_folder(const fs::directory_entry& entry) {
  std::error_code broken_link;
  return entry.is_directory(broken_link);
}

std::vector<fs::path> subfolders(const fs::path& folder) {
  std::vector<fs::path> found;
  for (const fs::directory_entry& entry : visible_entries(folder)) {
    if (is_folder(entry)) found.push_back(entry.path());
  }
  return found;
}

/// The first of `names` that is there, in any letter case.
std::optional<fs::path> subfolder_named(const fs::path& folder, std::string_view names) {
  const std::vector<fs::path> candidates = subfolders(folder);
  for (const std::string& name : split(names, " ")) {
    for (const fs::path& candidate : candidates) {
      if (lower_case(candidate.filename().string()) == name) return candidate;
    }
  }
  return std::nullopt;
}

std::optional<fs::path> train_folder(const fs::path& folder) {
  return subfolder_named(folder, "train training");
}
std::optional<fs::path> val_folder(const fs::path& folder) {
  return subfolder_named(folder, "val valid validation test testing");
}

/// By its name or, failing that, its first bytes. A note or a spreadsheet among the images is neither.
bool is_meant_as_image(const fs::path& path) {
  static constexpr std::string_view kExtensions =
      ".jpg .jpeg .jpe .jfif .png .gif .bmp .ppm .pgm .webp .heic .heif .avif .tif .tiff .jxl";
  try {
    return has_word(kExtensions, lower_case(path.extension().string())) ||
           !image_format(read_image_file(path, 32)).empty();
  } catch (const BadImage&) {
    return false;
  }
}

class FolderStore final : public ImageStore {
 public:
  explicit FolderStore(fs::path root) : root_(std::move(root)) {}

  int64_t size() const { return std::ssize(labels_); }
  int64_t other_files() const { return other_files_; }

  void add_folder(const fs::path& relative, int label, std::set<fs::path> ancestors = {}) {
    if (!ancestors.insert(fs::canonical(root_ / relative)).second) return;  // A link that loops.
    for (const fs::directory_entry& entry : visible_entries(root_ / relative)) {
      if (is_folder(entry)) {
        add_folder(relative / entry.path().filename(), label, ancestors);
      } else if (is_meant_as_image(entry.path())) {
        names_.push_back((relative / entry.path().filename()).string());
        labels_.push_back(label);
      } else {
        ++other_files_;
      }
    }
  }

  int label(int64_t item) const override { return labels_[item]; }
  std::string name(int64_t item) const override { return (root_ / names_[item]).string(); }
  Bytes read(int64_t item, size_t most) const override { return read_image_file(name(item), most); }
  Bytes read_end(int64_t item) const override { return read_image_file(name(item), kEndBytes, true); }

 private:
  fs::path root_;
  std::vector<std::string> names_;
  std::vector<int> labels_;
  int64_t other_files_ = 0;
};

class UnlabelledImages final : public Dataset {
 public:
  explicit UnlabelledImages(std::vector<std::string> paths) : paths_(std::move(paths)) {}

  int64_t size() const override { return std::ssize(paths_); }
  int label(int64_t /*index*/) const override { return 0; }
  uint64_t fingerprint() const override { return 0; }
  bool read(int64_t index, const Framing& framing, std::span<uint8_t> pixels) const override {
    frame_image(DecodedImage(read_image_file(paths_[index], kMostImageBytes), paths_[index]).view(), framing,
                pixels);
    return true;
  }

 private:
  std::vector<std::string> paths_;
};

std::vector<std::string> class_names_in(const fs::path& folder) {
  std::vector<std::string> names;
  for (const fs::path& subfolder : subfolders(folder)) names.push_back(subfolder.filename().string());
  if (names.empty())
    refuse("{} holds no class folders. Put each class's images in a folder named after it", folder.string());
  if (std::ssize(names) > kMostClasses)
    refuse("{} holds more than {} class folders, which is the limit. Check --data-dir", folder.string(),
           with_commas(kMostClasses));
  return names;
}

void compare_classes(Data& data, const fs::path& train, const fs::path& val, const DataSpec& spec) {
  for (const auto& [has, lacks] : {std::pair{train, val}, {val, train}}) {
    const std::vector<std::string> ours = class_names_in(has);
    const std::vector<std::string> theirs = class_names_in(lacks);
    std::vector<std::string> missing;
    std::set_difference(ours.begin(), ours.end(), theirs.begin(), theirs.end(), std::back_inserter(missing));
    if (missing.empty()) continue;
    report_layout_problem(
        data,
        fmt::format(
            "the classes differ: {} has {}, which {} lacks. Give both the same class folders, spelled alike",
            has.string(), fmt::join(missing, ", "), lacks.string()),
        spec);
  }
}

/// The first image of each class, then the second, and so on, so that any first N are balanced.
Selection select_interleaved(Data& data, const fs::path& folder, const DataSpec& spec) {
  const auto store = std::make_shared<FolderStore>(folder);
  std::vector<std::pair<int64_t, int64_t>> unread;  // Each class's next item and its end.
  for (int label = 0; label < std::ssize(data.class_names); ++label) {
    const fs::path class_folder = folder / data.class_names[label];
    if (!fs::is_directory(class_folder)) continue;  // compare_classes has said so.
    const int64_t first = store->size();
    store->add_folder(data.class_names[label], label);
    if (store->size() > first) {
      unread.emplace_back(first, store->size());
    } else {
      report_layout_problem(
          data,
          fmt::format("the class folder {} is empty. Add images to it, or remove it", class_folder.string()),
          spec);
    }
  }
  if (store->other_files() > 0) {
    data.notices.push_back(fmt::format("{}: ignored {} other than images", folder.string(),
                                       counted(store->other_files(), "file")));
  }
  Selection selection{store, {}};
  while (!unread.empty()) {
    for (auto& range : unread) selection.items.push_back(range.first++);
    std::erase_if(unread, [](const auto& range) { return range.first == range.second; });
  }
  return selection;
}

}  // namespace

std::vector<fs::directory_entry> visible_entries(const fs::path& folder) {
  std::error_code error;
  std::vector<fs::directory_entry> entries;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    if (!is_litter(entry.path().filename().string())) entries.push_back(entry);
  }
  if (error) refuse("cannot list {}: {}. Check its permissions", folder.string(), error.message());
  std::sort(entries.begin(), entries.end(),
            [](const auto& a, const auto& b) { return a.path().native() < b.path().native(); });
  return entries;
}

Bytes read_image_file(const fs::path& path, size_t most, bool from_end) {
  try {
    const InputFile file(path);
    if (file.size() > kMostImageBytes) refuse("it is past the limit of {}", human_bytes(kMostImageBytes));
    const size_t count = std::min(most, file.size());
    return file.read(from_end ? file.size() - count : 0, count);
  } catch (const Error& error) {
    throw BadImage(path.string(), error.what());
  }
}

std::unique_ptr<Dataset> unlabelled_images(std::vector<std::string> paths) {
  return std::make_unique<UnlabelledImages>(std::move(paths));
}

std::optional<fs::path> find_class_folders(const fs::path& path) {
  if (train_folder(path)) return path;
  const std::vector<fs::path> inside = subfolders(path);
  std::vector<fs::path> sets;
  std::copy_if(inside.begin(), inside.end(), std::back_inserter(sets),
               [](const fs::path& p) { return train_folder(p).has_value(); });
  if (sets.size() > 1)
    refuse("both {} and {} hold a train folder. Pass one of them as --data-dir", sets[0].string(),
           sets[1].string());
  if (sets.size() == 1) return sets.front();
  // One folder alone is no set of classes, but may hold one.
  if (inside.size() == 1 && subfolders(inside.front()).size() > 1) return inside.front();
  return inside.empty() ? std::nullopt : std::optional(path);
}

Data read_class_folders(const fs::path& folder, const DataSpec& spec) {
  const std::optional<fs::path> named_train = train_folder(folder);
  const std::optional<fs::path> val = named_train ? val_folder(folder) : std::nullopt;
  const fs::path train = named_train.value_or(folder);
  Data data{"folder", class_names_in(train)};
  if (data.class_names.size() < 2 && spec.use == DataSpec::Use::training) {
    refuse("{} holds one class folder, {}. A classifier needs at least two", train.string(),
           data.class_names.front());
  }
  if (val) compare_classes(data, train, *val, spec);
  Selection training =
      val && !spec.wants_training_examples() ? Selection{} : select_interleaved(data, train, spec);
  open_encoded(data, std::move(training), val ? select_interleaved(data, *val, spec) : Selection{}, spec);
  return data;
}

}  // namespace trainctl
