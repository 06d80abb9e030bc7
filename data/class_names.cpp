#include "data/class_names.h"

#include <set>

#include "data/image_files.h"
#include "lib/base/os/text_file.h"
#include "lib/base/text/csv.h"
#include "lib/base/text/json.h"
#include "lib/base/text/text.h"

namespace trainctl {
namespace {

using NameByNumber = std::map<int64_t, std::string>;

constexpr size_t kMostNamesBytes = size_t{64} << 20;

/// Names without numbers count from 0 if a label is 0, and otherwise from 1. The last name must be that of
/// the largest label, since a name to spare could stand for either end.
NameByNumber numbered(const std::vector<std::string>& names, const std::set<int64_t>& labels) {
  NameByNumber by_number;
  int64_t number = std::min<int64_t>(1, *labels.begin());
  if (number + std::ssize(names) - 1 != *labels.rbegin()) return by_number;
  for (const std::string& name : names) by_number[number++] = name;
  return by_number;
}

/// A list of names, or an object from numbers to names or from names to numbers.
NameByNumber names_in_json(const std::string& text, const fs::path& file, const std::set<int64_t>& labels) {
  check_json_size(text, file.string(), kMostClasses);
  const nlohmann::json json = nlohmann::json::parse(text, nullptr, false, /*ignore_comments=*/true);
  if (json.is_array() && std::ranges::all_of(json, [](const auto& item) { return item.is_string(); }))
    return numbered(json.get<std::vector<std::string>>(), labels);
  NameByNumber names;
  if (!json.is_object()) return names;
  for (const auto& [key, value] : json.items()) {
    if (const auto number = parse_number<int64_t>(key); number && value.is_string()) names[*number] = value;
    if (value.is_number_integer()) names[value.get<int64_t>()] = key;
  }
  return names;
}

/// Spreadsheets write 3 as 3.0.
std::optional<int64_t> class_number(std::string_view cell) {
  return parse_number<int64_t>(cell.ends_with(".0") ? cell.substr(0, cell.size() - 2) : cell);
}

/// A name on each line, or rows of a number and a name in either order, perhaps under a title and a header.
NameByNumber names_in_text(const std::string& text, const std::set<int64_t>& labels) {
  const size_t first_digit = text.find_first_of("0123456789");
  const Csv csv = parse_csv(std::string_view(text).substr(text.rfind('\n', first_digit) + 1));
  NameByNumber names;
  for (CsvRow row : csv.rows) {
    while (!row.empty() && row.back().empty()) row.pop_back();
    if (row.size() < 2) continue;
    const bool leads = class_number(row.front()).has_value();
    const std::optional<int64_t> number = class_number(leads ? row.front() : row.back());
    if (!number) continue;
    row.erase(leads ? row.begin() : row.end() - 1);
    std::string name = row.front();
    for (size_t word = 1; csv.separator == ' ' && word < row.size(); ++word) name += ' ' + row[word];
    // A list of images gives one number to many.
    if (!names.emplace(*number, name).second) return {};
  }
  if (std::ranges::all_of(labels, [&](int64_t label) { return names.contains(label); })) return names;
  std::vector<std::string> lines = split(text, "\n");
  std::erase(lines, "");
  return numbered(lines, labels);
}

/// Empty unless the file gives each label a name of its own.
std::vector<std::string> names_from(const fs::path& file, const std::vector<int64_t>& labels) {
  const std::set<int64_t> all(labels.begin(), labels.end());
  NameByNumber by_number;
  try {
    const std::string text = with_plain_blanks(read_utf8(file, kMostNamesBytes));
    by_number = lower_case(file.extension().string()) == ".json" ? names_in_json(text, file, all)
                                                                 : names_in_text(text, all);
  } catch (const Error&) {  // It may be any other file.
  }
  // A list of images with numbers for names looks alike, but its labels repeat, or are numbers too.
  std::set<std::string_view> distinct;
  for (const auto& entry : by_number) distinct.insert(trimmed(entry.second));
  if (distinct.size() < by_number.size() || distinct.contains("") ||
      std::ranges::all_of(distinct, [](std::string_view name) { return class_number(name).has_value(); }))
    return {};
  std::vector<std::string> names;
  for (const int64_t label : labels) {
    if (!by_number.contains(label)) return {};
    names.emplace_back(trimmed(by_number.at(label)));
  }
  return names;
}

bool may_name_classes(const fs::path& file) {
  const std::string name = lower_case(file.filename().string());
  return has_word(".txt .csv .tsv .json .names", fs::path(name).extension().string()) &&
         std::ranges::any_of(std::array{"class", "label", "name", "categor"},
                             [&](const char* word) { return name.find(word) != std::string::npos; });
}

}  // namespace

std::vector<std::string> named_classes(const std::vector<std::string>& labels, const Listing& list,
                                       std::vector<std::string>& notices) {
  std::vector<int64_t> numbers;
  for (const std::string& label : labels) numbers.push_back(parse_number<int32_t>(label).value_or(-1));
  if (numbers.empty() || std::ranges::min(numbers) < 0) return labels;
  std::vector<std::string> names;
  fs::path source, unusable;
  for (const fs::path& folder : {list.root, fs::absolute(list.source).parent_path()}) {
    for (const fs::directory_entry& entry : visible_entries(folder)) {
      if (!may_name_classes(entry.path()) || fs::equivalent(entry.path(), list.source)) continue;
      const std::vector<std::string> found = names_from(entry.path(), numbers);
      if (found.empty()) unusable = entry.path();
      if (found.empty() || found == names) continue;
      if (!names.empty())
        refuse("{} and {} both name the classes of {}, and differ. Move one of them away", source.string(),
               entry.path().string(), list.source.string());
      names = found;
      source = entry.path();
    }
  }
  // A list of other images, such as test_labels.csv, is not meant to name classes.
  if (names.empty() && !unusable.empty() &&
      split_name(unusable.stem().string()).role == SplitName::Role::none)
    notices.push_back(
        fmt::format("the classes keep their numbers, since {} does not give each a name of its own. Put a "
                    "number and a name on each of its lines",
                    unusable.string()));
  if (names.empty()) return labels;
  notices.push_back(fmt::format("the classes' names come from {}: {} is {}, and so on", source.string(),
                                labels.front(), names.front()));
  return names;
}

}  // namespace trainctl
