#include "data/label_list.h"

#include <fmt/format.h>

#include <algorithm>

#include "data/image_files.h"
#include "data/preferring.h"
#include "lib/base/text/text.h"
#include "lib/base/text/units.h"

namespace trainctl {
namespace {

using Role = SplitName::Role;

/// A mask often has the name of its image.
constexpr std::string_view kFoldersOfMasks =
    "annotation annotations mask masks segmentation segmentations trimaps";

bool lies_with_masks(const fs::path& image) {
  return std::ranges::any_of(image.parent_path(), [](const fs::path& folder) {
    return has_word(kFoldersOfMasks, lower_case(folder.string()));
  });
}

std::string without_extension(const std::string& path) { return fs::path(path).replace_extension().string(); }

/// Whether one path is the other's last parts.
bool is_tail(std::string_view a, std::string_view b) {
  if (a.size() > b.size()) std::swap(a, b);
  return b.ends_with(a) && (a.size() == b.size() || b[b.size() - a.size() - 1] == '/');
}

SplitName split_of_path(const fs::path& relative) {
  return relative.has_parent_path() ? split_name(relative.begin()->string()) : SplitName{};
}

}  // namespace

std::vector<fs::path> list_files_in(const fs::path& folder) {
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : visible_entries(folder)) {
    if (is_named_as_list(entry.path())) files.push_back(entry.path());
  }
  return files;
}

LabelLists::LabelLists(fs::path top, std::string label_column)
    : top_(std::move(top)), label_column_(std::move(label_column)), images_(images_under(top_).paths) {
  for (const std::string& image : images_) {
    by_path_.emplace(image, &image);
    by_stem_.emplace(lower_case(fs::path(image).stem().string()), &image);
  }
}

std::vector<const std::string*> LabelLists::matches(std::string cell, SplitName split) const {
  std::replace(cell.begin(), cell.end(), '\\', '/');
  const fs::path path = fs::path(cell).lexically_normal();
  if (const auto exact = by_path_.find(path.native()); exact != by_path_.end()) return {exact->second};
  const std::string lower = lower_case(path.string());
  std::vector<const std::string*> found;
  for (const bool has_extension : {true, false}) {
    const auto [first, end] =
        by_stem_.equal_range(lower_case((has_extension ? path.stem() : path.filename()).string()));
    for (auto entry = first; entry != end; ++entry) {
      const std::string& image = *entry->second;
      if (is_tail(lower, lower_case(has_extension ? image : without_extension(image))))
        found.push_back(&image);
    }
    if (!found.empty()) break;
  }
  prefer(found, [&](const std::string* image) { return split_of_path(*image).role == split.role; });
  prefer(found, [&](const std::string* image) { return is_tail(*image, path.string()); });
  prefer(found, [&](const std::string* image) { return !lies_with_masks(*image); });
  std::sort(found.begin(), found.end());
  return found;
}

ListTable LabelLists::open(const fs::path& list, SplitName split) const {
  return {list, label_column_, [&](const std::string& cell) {
            const std::vector<const std::string*> found = matches(cell, split);
            return found.empty() ? nullptr : found.front();
          }};
}

std::optional<ListTable> LabelLists::open_any(const fs::path& file, SplitName split) const {
  try {
    ListTable table = open(file, split);
    return table.names_images() ? std::optional(std::move(table)) : std::nullopt;
  } catch (const Error&) {
    if (lower_case(file.extension().string()) != ".txt") throw;
    return std::nullopt;  // A note may be in any encoding.
  }
}

std::vector<Listing> LabelLists::listings(const ListTable& table, const std::vector<std::string>& labels,
                                          SplitName list_split, bool keeps_together) const {
  const std::string list = table.path().string();
  std::map<Role, Listing> parts;
  std::map<const std::string*, std::string> label_of;
  std::vector<std::string> missing;
  int64_t unlabelled = 0;
  for (size_t row = 0; row < table.rows(); ++row) {
    const std::string& name = table.file_of(row);
    const std::string& label = labels[row];
    unlabelled += label.empty() ? 1 : 0;
    if (label.empty()) continue;
    const std::vector<const std::string*> found = matches(name, list_split);
    if (found.empty()) {
      missing.push_back(
          fmt::format("{} lists \"{}\", which is no image under {}", list, name, top_.string()));
      continue;
    }
    if (found.size() > 1)
      refuse("{} lists {}, which could be {} or {}. Give more of its path", list, name, *found[0], *found[1]);
    const auto [earlier, is_new] = label_of.try_emplace(found.front(), label);
    if (earlier->second != label)
      refuse("{} gives {} two labels, {} and {}. Keep one for each image", list, name, earlier->second,
             label);
    SplitName split = table.split_of(row);
    if (split.role == Role::none) split = split_of_path(*found.front());
    if (split.role == Role::none || keeps_together || (list_split.role != Role::train && !table.has_splits()))
      split = list_split;
    Listing& part = parts.try_emplace(split.role, Listing{table.path(), split, top_, {}, true}).first->second;
    if (is_new) part.files[label].push_back(*found.front());
  }
  std::vector<Listing> all;
  for (auto& [role, part] : parts) {
    for (auto& entry : part.files) std::sort(entry.second.begin(), entry.second.end());
    all.push_back(std::move(part));
  }
  if (all.empty()) return all;
  all.front().missing = std::move(missing);
  all.front().notices.push_back(
      fmt::format("labels come from {} ({}){}", list, table.columns_text(),
                  unlabelled > 0 ? fmt::format(", which has none in {}", counted(unlabelled, "row")) : ""));
  return all;
}

std::vector<Listing> LabelLists::read(const fs::path& list, Role role) const {
  const ListTable table = open(list, {role});
  std::vector<Listing> parts = table.names_images()
                                   ? listings(table, table.labels(), {role}, role == Role::val)
                                   : std::vector<Listing>{};
  if (parts.empty()) {
    refuse("{} labels no image under {}. It needs a column of file names and one of labels", list.string(),
           top_.string());
  }
  return parts;
}

std::vector<Listing> LabelLists::find(const std::vector<fs::path>& folders) const {
  std::vector<Listing> parts;
  for (const fs::path& folder : folders) {
    for (const fs::path& file : list_files_in(folder)) {
      SplitName split = split_name((folder == top_ ? file.stem() : folder.filename()).string());
      if (split.role == Role::none) split = {Role::train};
      const std::optional<ListTable> table = open_any(file, split);
      if (!table) continue;
      const bool may_hold_labels = split.role == Role::train && table->has_header() && table->columns() > 1;
      if (!table->has_labels() && !may_hold_labels) continue;
      for (Listing& part : listings(*table, table->labels(), split, false)) parts.push_back(std::move(part));
    }
  }
  return parts;
}

std::vector<Listing> LabelLists::read_split(const fs::path& file) const {
  SplitName split = split_name(file.stem().string());
  if (split.role == Role::none) split = {Role::train};
  const std::optional<ListTable> table = open_any(file, split);
  if (!table || (!table->has_labels() && table->columns() > 1)) return {};
  std::vector<std::string> labels = table->has_labels() ? table->labels() : std::vector<std::string>{};
  for (size_t row = labels.size(); row < table->rows(); ++row) {
    const std::vector<const std::string*> found = matches(table->file_of(row), split);
    labels.push_back(fs::path(found.empty() ? table->file_of(row) : *found[0]).parent_path().filename());
  }
  std::vector<Listing> parts = listings(*table, labels, split, false);
  // Files alone in one folder, as in a competition's test list, have no labels.
  std::erase_if(parts, [&](const Listing& part) { return !table->has_labels() && part.files.size() <= 1; });
  return parts;
}

}  // namespace trainctl
