#include "data/nested_classes.h"

#include <set>

#include "lib/base/text/units.h"

namespace trainctl {
namespace {

using FilesByClass = std::map<std::string, std::vector<std::string>>;

/// By the paths of their first `depth` folders, or of all that they lie in if those are fewer. In a path such
/// as cat/train/tabby, the split is no level of the classes.
FilesByClass by_folders(const Listing& listing, int depth) {
  FilesByClass classes;
  const bool has_split_inside = listing.source != listing.root;
  for (const auto& entry : listing.files) {
    for (const std::string& file : entry.second) {
      fs::path name;
      int level = 0, taken = 0;
      for (const fs::path& folder : fs::path(file).parent_path()) {
        if ((++level != 2 || !has_split_inside) && taken++ < depth) name /= folder;
      }
      classes[name].push_back(file);
    }
  }
  return classes;
}

std::vector<std::string> keys_of(const FilesByClass& classes) {
  std::vector<std::string> names;
  for (const auto& entry : classes) names.push_back(entry.first);
  return names;
}

/// A few subfolders, such as one of "new" photos in a class, do not make it a group of classes.
void refuse_if_nested(const Listing& train) {
  constexpr int kAnyDepth = 100;
  const FilesByClass leaves = by_folders(train, kAnyDepth);
  std::map<fs::path, int> subfolders;
  int64_t nested = 0;
  int deepest = 1;
  for (const auto& [name, files] : leaves) {
    const fs::path path = name;
    if (!path.has_parent_path()) continue;
    ++subfolders[*path.begin()];
    nested += std::ssize(files);
    deepest = std::max(deepest, static_cast<int>(std::distance(path.begin(), path.end())));
  }
  const bool branches = std::ranges::any_of(subfolders, [](const auto& entry) { return entry.second > 1; });
  if (!branches || 2 * nested <= train.images()) return;
  refuse(
      "{} can be read in two ways: as {} classes ({}) with --class-depth 1, or as {} ({}) with --class-depth "
      "{}. "
      "Add one of these flags",
      train.source.string(), with_commas(std::ssize(train.files)), some_of(keys_of(train.files)),
      with_commas(std::ssize(leaves)), some_of(keys_of(leaves)), deepest);
}

}  // namespace

void settle_class_depth(Splits& splits, const DataSpec& spec) {
  if (splits.train.is_list) {
    if (spec.class_depth && !spec.inherits_class_depth)
      refuse("--class-depth is for class folders, and the labels come from {}. Drop it",
             splits.train.source.string());
    return;
  }
  if (!spec.class_depth && spec.split_rules == SplitRules::third) refuse_if_nested(splits.train);
  if (spec.class_depth.value_or(1) == 1) return;
  // A class is called by its own folder, unless two groups have folders of one name.
  const FilesByClass training = by_folders(splits.train, *spec.class_depth);
  std::set<fs::path> last_names;
  for (const auto& entry : training) last_names.insert(fs::path(entry.first).filename());
  for (Listing* part : splits.parts()) {
    if (part->is_list) continue;
    FilesByClass classes;
    for (const auto& [path, files] : by_folders(*part, *spec.class_depth)) {
      auto& all = classes[last_names.size() == training.size() ? fs::path(path).filename().string() : path];
      all.insert(all.end(), files.begin(), files.end());
    }
    part->files = std::move(classes);
  }
}

}  // namespace trainctl
