#pragma once

#include "lib/commands/report/labels.h"

namespace trainctl {

/// A CSV with a row for each run and epoch, and a column for each flag that varies and each figure.
std::string csv_by_epoch(const std::vector<Column>& columns, const Labels& labels);

}  // namespace trainctl
