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

/// For each label of the lists for training and validation, the names that its images have.
std::map<std::string, std::set<std::string>> names_by_label(const std::vector<Listing>& lists,
                                                            const NameOfImage& name_of_image) {
  std::map<std::string, std::set<std::string>> names;
  for (const Listing& list : lists) {
    if (list.split.role == Role::test) continue;
    for (const auto& [label, files] : list.files) {
      for (const std::string& file : files) names[label].insert(name_of_image(list.root / file));
    }
  }
  return names;
}

/// If labels and names match one to one, gives each class its name, which says more than a list's number. The
/// images of a test list may lie in any way, so only its labels count.
bool rename_classes(std::vector<Listing>& lists, const NameOfImage& name_of_image) {
  const auto names = names_by_label(lists, name_of_image);
  std::set<std::string> taken;
  for (const auto& entry : names) {
    if (entry.second.size() > 1 || !taken.insert(*entry.second.begin()).second) return false;
  }
  for (Listing& list : lists) {
    for (auto& [label, files] : std::exchange(list.files, {}))
      list.files[names.contains(label) ? *names.at(label).begin() : label] = std::move(files);
  }
  return true;
}

/// The lists that are named after splits or, failing them, a list of labels of any name in the top folder.
std::vector<Listing> lists_beside(const Splits& by_folders, const DataSpec& spec) {
  const std::vector<fs::path> of_splits = split_list_files(spec.data_dir, by_folders.train.root);
  const bool takes_any_name = of_splits.empty() && spec.split_rules == SplitRules::third;
  const std::vector<fs::path> files = takes_any_name ? list_files_in(spec.data_dir) : of_splits;
  if (files.empty()) return {};
  const LabelLists reader(spec.data_dir, spec.label_column);
  std::vector<Listing> lists;
  for (const fs::path& file : files) {
    try {
      for (Listing& list : reader.read_split(file)) {
        // A column whose values hardly repeat holds ids or captions.
        const bool has_classes = !takes_any_name || 2 * std::ssize(list.files) <= list.images();
        if (has_classes && list.split.role != Role::unlabelled) lists.push_back(std::move(list));
      }
    } catch (const Error&) {
      // A table of any other kind may lie here, and is reported as a file that is not read.
      if (!takes_any_name) throw;
    }
  }
  return lists;
}

}  // namespace

std::vector<Listing> lists_over_folders(const Splits& by_folders, const DataSpec& spec) {
  std::vector<Listing> lists = lists_beside(by_folders, spec);
  const auto role_of = [](const Listing& list) { return list.split.role; };
  const auto training = std::ranges::find(lists, Role::train, role_of);
  if (training == lists.end()) return {};

  std::map<fs::path, std::string> class_of;
  for (const Listing* part : {&by_folders.train, by_folders.val ? &*by_folders.val : nullptr}) {
    for (const auto& [name, images] : part != nullptr ? part->files : decltype(part->files){}) {
      for (const std::string& image : images) class_of[(part->root / image).lexically_normal()] = name;
    }
  }
  const auto folder_name = [](const fs::path& image) { return image.parent_path().filename().string(); };
  // An image that `by_folders` leaves out, as of a second validation folder, is called by its own folder.
  const auto class_folder = [&](const fs::path& image) {
    const auto found = class_of.find(image.lexically_normal());
    return found != class_of.end() ? found->second : folder_name(image);
  };
  const bool names_its_split = split_name(training->source.stem().string()).role != Role::none;
  if (rename_classes(lists, class_folder)) {
    const bool covers_folders = training->images() == by_folders.train.images();
    const bool adds_no_split =
        by_folders.val ||
        (names_its_split ? 1 : std::ranges::count(lists, Role::train, role_of)) == std::ssize(lists);
    // A list of another name that agrees with the folders may only describe some of the images.
    if (adds_no_split && (covers_folders || !names_its_split)) return {};
    for (const std::optional<Listing>& part : {by_folders.val, by_folders.test}) {
      if (part && std::ranges::count(lists, role_of(*part), role_of) == 0) lists.push_back(*part);
    }
    return lists;
  }
  std::set<std::string> folders;
  for (const auto& entry : names_by_label({*training}, class_folder))
    folders.insert(entry.second.begin(), entry.second.end());
  // Where one folder holds all the images of a split, the folders are no classes. A list that is not named
  // after a split may only describe one class further.
  const bool has_one_folder = folders.size() == 1 && (names_its_split || by_folders.train.files.size() == 1);
  if (rename_classes(lists, folder_name) || has_one_folder || !spec.label_column.empty()) return lists;
  refuse(
      "{} can be read in two ways: by its {} with --class-depth 1, or by the {} of {} with that file as "
      "--labels. "
      "Add one of these flags",
      by_folders.train.source.string(), counted(std::ssize(by_folders.train.files), "class folder"),
      counted(std::ssize(training->files), "label"), training->source.string());
}

}  // namespace trainctl
