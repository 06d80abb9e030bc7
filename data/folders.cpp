#include "data/folders.h"

#include <algorithm>

#include "data/class_names.h"
#include "data/encoded.h"
#include "data/image_files.h"
#include "lib/base/text/text.h"
#include "lib/base/text/units.h"
#include "lib/base/text/width.h"

namespace trainctl {
namespace {

class FolderStore final : public ImageStore {
 public:
  explicit FolderStore(fs::path root) : root_(std::move(root)) {}

  int64_t size() const { return std::ssize(labels_); }
  void add(const std::vector<std::string>& files, int label) {
    files_.insert(files_.end(), files.begin(), files.end());
    labels_.resize(files_.size(), label);
  }

  int label(int64_t item) const override { return labels_[item]; }
  std::string name(int64_t item) const override { return (root_ / files_[item]).string(); }
  std::string key(int64_t item) const override { return files_[item]; }
  Bytes read(int64_t item, size_t most) const override { return read_image_file(name(item), most); }
  Bytes read_end(int64_t item) const override { return read_image_file(name(item), kEndBytes, true); }

 private:
  fs::path root_;
  std::vector<std::string> files_;
  std::vector<int> labels_;
};

/// Folders sort by name, as in torchvision. A list's numbers keep their order.
std::vector<std::string> classes_of(const Listing& listing) {
  if (std::ssize(listing.files) > kMostClasses)
    refuse("{} has more than {} classes, which is the limit. Check --label-column", listing.source.string(),
           with_commas(kMostClasses));
  std::vector<std::string> names;
  for (const auto& entry : listing.files) names.push_back(entry.first);
  const auto number = [](const std::string& name) { return parse_number<double>(name); };
  if (listing.is_list && std::all_of(names.begin(), names.end(), number))
    std::stable_sort(names.begin(), names.end(),
                     [&](const auto& a, const auto& b) { return number(a) < number(b); });
  return names;
}

std::vector<std::string> only_in(const Listing& has, const Listing& lacks) {
  std::vector<std::string> names;
  for (const auto& [name, files] : has.files) {
    if (!files.empty() && (!lacks.files.contains(name) || lacks.files.at(name).empty()))
      names.push_back(name);
  }
  return names;
}

/// A competition's test images often lie in a folder such as "unknown", which is no reason to refuse the
/// rest.
bool has_known_classes(Data& data, const Listing& test, const Listing& train) {
  const std::vector<std::string> unknown = only_in(test, train);
  if (!unknown.empty())
    data.notices.push_back(fmt::format(
        "{} has {}, which {} lacks, so its {} are left out, and there is no test score", test.source.string(),
        some_of(unknown), train.source.string(), counted(test.images(), "image")));
  return unknown.empty();
}

void compare_classes(Data& data, const Listing& train, const Listing& val, const DataSpec& spec) {
  if (const std::vector<std::string> unknown = only_in(val, train); !unknown.empty()) {
    report_layout_problem(data,
                          fmt::format("the classes differ: {} has {}, which {} lacks. Give both the same "
                                      "classes, spelled alike",
                                      val.source.string(), some_of(unknown), train.source.string()),
                          spec);
  }
  if (const std::vector<std::string> unseen = only_in(train, val); !unseen.empty()) {
    data.notices.push_back(fmt::format("{} has no image of {}, which validation therefore leaves out",
                                       val.source.string(), some_of(unseen)));
  }
}

/// The first image of each class, then the second, and so on, so that any first N are balanced.
Selection select_interleaved(Data& data, const Listing& listing, const std::vector<std::string>& classes,
                             const DataSpec& spec) {
  data.notices.insert(data.notices.end(), listing.notices.begin(), listing.notices.end());
  for (const std::string& row : listing.missing) report_bad_image(data, row, spec);
  const auto store = std::make_shared<FolderStore>(listing.root);
  std::vector<std::pair<int64_t, int64_t>> unread;  // Each class's next item and its end.
  for (int label = 0; label < std::ssize(classes); ++label) {
    const auto found = listing.files.find(classes[label]);
    if (found == listing.files.end() || found->second.empty()) continue;
    const int64_t first = store->size();
    store->add(found->second, label);
    unread.emplace_back(first, store->size());
  }
  Selection selection{store, {}};
  while (!unread.empty()) {
    for (auto& range : unread) selection.items.push_back(range.first++);
    std::erase_if(unread, [](const auto& range) { return range.first == range.second; });
  }
  return selection;
}

}  // namespace

Data read_image_files(const Splits& splits, const DataSpec& spec) {
  const auto& [train, val, notices, test] = splits;
  const std::vector<std::string> classes = classes_of(train);
  Data data{.name = "folder", .notices = notices};
  const bool takes_names = train.is_list && spec.split_rules == SplitRules::third;
  for (const std::string& name : takes_names ? named_classes(classes, train, data.notices) : classes)
    data.class_names.push_back(as_utf8(name));
  for (const std::string& name : classes) {
    if (!train.files.at(name).empty()) continue;
    report_layout_problem(data,
                          fmt::format("the class folder {} is empty. Add images to it, or remove it",
                                      (train.root / name).string()),
                          spec);
  }
  if (classes.size() < 2 && spec.use == DataSpec::Use::training)
    refuse("{} holds one class, {}. A classifier needs at least two", train.source.string(), classes.front());
  const bool uses_val = val && spec.held_out.empty();
  if (uses_val) compare_classes(data, train, *val, spec);
  Parts parts;
  if (!uses_val || spec.wants_training_examples())
    parts.train = select_interleaved(data, train, classes, spec);
  if (uses_val) parts.val = select_interleaved(data, *val, classes, spec);
  if (test && spec.wants_test_examples() && has_known_classes(data, *test, train))
    parts.test = select_interleaved(data, *test, classes, spec);
  open_encoded(data, std::move(parts), spec);
  return data;
}

Data read_unlabelled(const std::vector<std::string>& paths, const DataSpec& spec) {
  const auto store = std::make_shared<FolderStore>("");
  for (const std::string& path : paths) {
    std::error_code unreachable;
    if (!fs::exists(path, unreachable)) refuse("{} does not exist. Check the path", path);
    std::vector<std::string> files{path};
    if (fs::is_directory(path)) {
      files = images_under(path).paths;
      if (files.empty()) refuse("the folder {} holds no image, at any depth. Check the path", path);
      for (std::string& file : files) file = fs::path(path) / file;
    }
    store->add(files, 0);
  }
  Data data{.name = "folder"};
  data.val = usable_images(first_items(store, store->size()), spec, data);
  return data;
}

}  // namespace trainctl
