#pragma once

#include <map>

#include "lib/commands/report/columns.h"

namespace trainctl {

/// The user's own words for configurations. Names keep their flags while figures are worked out, and take
/// their labels only where they are shown.
class Labels {
 public:
  Labels() = default;
  /// Each is NAME=TEXT, where NAME is a configuration's name, one KEY=VALUE of it, such a value alone, or the
  /// rest of a name beside those. Refuses a label that names nothing.
  Labels(const std::vector<std::string>& typed, const std::vector<Column>& columns);

  /// A name, or some of its words.
  std::string shown(const std::string& name) const;
  /// Where a heading has the name's other words, so that only `rest` is left to show, if anything is.
  std::string shown_as_part(const std::string& name, const std::string& rest) const {
    return shown(texts_.contains(name) || rest.empty() ? name : rest);
  }

 private:
  std::map<std::string, std::string> texts_;
};

}  // namespace trainctl
