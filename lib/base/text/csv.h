#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace trainctl {

using CsvRow = std::vector<std::string>;

struct Csv {
  std::vector<CsvRow> rows;
  std::vector<size_t> lines;  ///< For each row, the line on which it begins, from 1.
  char separator = ',';
};

/// Trimmed cells, between tabs, commas, semicolons or spaces, as the first row shows. Blank rows are left
/// out, and so are comments and Excel's "sep=" before the first.
Csv parse_csv(std::string_view text);

/// A cell that a spreadsheet takes as text, never as a formula.
std::string csv_text(const std::string& text);

}  // namespace trainctl
