#include "data/split_lists.h"

#include <algorithm>
#include <set>

#include "data/image_files.h"
#include "data/label_list.h"
#include "lib/base/text/text.h"
#include "lib/base/text/units.h"

namespace trainctl {
namespace {

using Role = SplitName::Role;

constexpr std::string_view kFoldersOfLists = "annotation annotations imagesets labels lists meta splits";

/// The lists that are named after splits: beside the class folders, above them, and in the usual folders
/// there.
std::vector<fs::path> split_list_files(const fs::path& top, const fs::path& classes) {
  std::vector folders{top};
  for (const fs::path& name : classes.lexically_relative(top)) {
    if (name != ".") folders.push_back(folders.back() / name);
  }
  for (const fs::path& above : std::vector(folders)) {
    for (const fs::path& folder : subfolders(above)) {
      if (has_word(kFoldersOfLists, lower_case(folder.filename().string()))) folders.push_back(folder);
    }
  }
  std::vector<fs::path> files;
  for (const fs::path& folder : folders) {
    for (const fs::path& file : list_files_in(folder)) {
      if (split_name(file.stem().string()).role != Role::none) files.push_back(file);
    }
  }
  return files;
}

using NameOfImage = std::function<std::string(const fs::path& image)>;

/// For each label of the lists, the names that its images have.
std::map<std::string, std::set<std::string>> names_by_label(const std::vector<Listing>& lists,
                                                            const NameOfImage& name_of_image) {
  std::map<std::string, std::set<std::string>> names;
  for (const Listing& list : lists) {
    for (const auto& [label, files] : list.files) {
      for (const std::string& file : files) names[label].insert(name_of_image(list.root / file));
    }
  }
  return names;
}

/// If labels and names match one to one, gives each class its name, which says more than a list's number.
bool rename_classes(std::vector<Listing>& lists, const NameOfImage& name_of_image) {
  const auto names = names_by_label(lists, name_of_image);
  std::set<std::string> taken;
  for (const auto& entry : names) {
    if (entry.second.size() > 1 || !taken.insert(*entry.second.begin()).second) return false;
  }
  for (Listing& list : lists) {
    for (auto& [label, files] : std::exchange(list.files, {}))
      list.files[*names.at(label).begin()] = std::move(files);
  }
  return true;
}

}  // namespace

std::vector<Listing> lists_over_folders(const Splits& by_folders, const DataSpec& spec) {
  const fs::path top = spec.data_dir;
  const std::vector<fs::path> files = split_list_files(top, by_folders.train.root);
  if (files.empty()) return {};
  std::vector<Listing> lists = LabelLists(top, spec.label_column).read_splits(files);
  const auto role_of = [](const Listing& list) { return list.split.role; };
  const bool has_val = std::ranges::count(lists, Role::val, role_of) > 0 ||
                       (by_folders.val && role_of(*by_folders.val) == Role::val);
  // The images of a split that is not used may lie in any way.
  std::erase_if(lists, [&](const Listing& list) {
    return role_of(list) == Role::unlabelled || (has_val && role_of(list) == Role::test);
  });
  const auto training = std::ranges::find(lists, Role::train, role_of);
  if (training == lists.end()) return {};

  std::map<fs::path, std::string> class_of;
  for (const Listing* part : {&by_folders.train, by_folders.val ? &*by_folders.val : nullptr}) {
    for (const auto& [name, images] : part != nullptr ? part->files : decltype(part->files){}) {
      for (const std::string& image : images) class_of[(part->root / image).lexically_normal()] = name;
    }
  }
  const auto folder_name = [](const fs::path& image) { return image.parent_path().filename().string(); };
  // An image of a test folder has no class in that reading, but lies as the others do.
  const auto class_folder = [&](const fs::path& image) {
    const auto found = class_of.find(image.lexically_normal());
    return found != class_of.end() ? found->second : folder_name(image);
  };
  if (rename_classes(lists, class_folder)) {
    const bool repeats =
        training->images() == by_folders.train.images() && (by_folders.val || lists.size() == 1);
    if (lists.size() == 1 && by_folders.val) lists.push_back(*by_folders.val);
    return repeats ? std::vector<Listing>{} : lists;
  }
  std::set<std::string> folders;
  for (const auto& entry : names_by_label({*training}, class_folder))
    folders.insert(entry.second.begin(), entry.second.end());
  // Where one folder holds all the listed images, the folders are no classes.
  if (rename_classes(lists, folder_name) || folders.size() == 1 || !spec.label_column.empty()) return lists;
  refuse(
      "{} can be read in two ways: by its {}, or by the {} of {}. For the list, pass it as --labels. For the "
      "folders, move the list out of {}",
      by_folders.train.source.string(), counted(std::ssize(by_folders.train.files), "class folder"),
      counted(std::ssize(training->files), "label"), training->source.string(), top.string());
}

}  // namespace trainctl
