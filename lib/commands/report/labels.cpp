#include "lib/commands/report/labels.h"

#include <fmt/ranges.h>

#include <set>

#include "lib/base/core/error.h"
#include "lib/base/text/text.h"
#include "lib/commands/report/variables.h"

namespace trainctl {
namespace {

/// "1bit in rounds lr=0.1" has the parts "1bit in rounds" and "lr=0.1".
std::vector<std::string> parts_of_name(const std::string& name) {
  std::vector<std::string> parts;
  if (const std::string words = name_without(name, keys_in(name)); !words.empty()) parts.push_back(words);
  for (const std::string& word : split(name, " ")) {
    if (!keys_in(word).empty()) parts.push_back(word);
  }
  return parts;
}

std::string value_in(const std::string& part) { return part.substr(part.find('=') + 1); }

}  // namespace

Labels::Labels(const std::vector<std::string>& typed, const std::vector<Column>& columns) {
  std::set<std::string> known;
  for (const Column& column : columns) {
    known.insert(column.name);
    for (const std::string& part : parts_of_name(column.name)) known.insert({part, value_in(part)});
  }
  for (const std::string& label : typed) {
    // Names hold "=" too, so the longest name that the label begins with is meant.
    size_t end = label.rfind('=');
    while (end != std::string::npos && end > 0 && !known.contains(label.substr(0, end)))
      end = label.rfind('=', end - 1);
    if (end == std::string::npos || end == 0 || trimmed(label.substr(end + 1)).empty())
      refuse("--label \"{}\" is not NAME=TEXT for any name here. The names are: {}", printable(label),
             printable(fmt::format("{}", fmt::join(known, ", "))));
    texts_[label.substr(0, end)] = label.substr(end + 1);
  }
  std::map<std::string, std::string> name_shown_as;
  for (const Column& column : columns) {
    const std::string& first = name_shown_as.try_emplace(shown(column.name), column.name).first->second;
    if (first != column.name)
      refuse("--label calls both {} and {} \"{}\". Give each a label of its own", first, column.name,
             printable(shown(first)));
  }
}

std::string Labels::shown(const std::string& name) const {
  if (texts_.contains(name)) return texts_.at(name);
  std::vector<std::string> parts = parts_of_name(name);
  bool has_label = false;
  for (std::string& part : parts) {
    const auto found = texts_.contains(part) ? texts_.find(part) : texts_.find(value_in(part));
    if (found == texts_.end()) continue;
    part = found->second;
    has_label = true;
  }
  return has_label ? fmt::format("{}", fmt::join(parts, " ")) : name;
}

}  // namespace trainctl
