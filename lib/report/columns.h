#pragma once

#include "lib/run/run_result.h"

namespace trainctl {

/// The runs of one configuration, which differ in their seeds.
struct Column {
  std::string name;
  std::vector<RunResult> runs;
};

struct Columns {
  std::vector<Column> columns;
  /// Differences between them that do not seem to be what the comparison is about.
  std::vector<std::string> warnings;
};

/// Groups runs by configuration, in the order of their first appearance, and names each by what tells it
/// apart.
Columns make_columns(std::vector<RunResult> runs);

/// The column with that name, folder or option (KEY=VALUE, or the value alone). With none asked for: the
/// first that is uncompressed, or failing that the first.
size_t find_baseline(const std::vector<Column>& columns, const std::string& wanted);

}  // namespace trainctl
