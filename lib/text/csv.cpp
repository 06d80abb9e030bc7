#include "lib/text/csv.h"

#include <csv.h>

#include <algorithm>
#include <memory>

#include "lib/core/error.h"
#include "lib/text/text.h"

namespace trainctl {
namespace {

std::string_view first_line(std::string_view text) { return text.substr(0, text.find('\n')); }

char separator_of(std::string_view line) {
  std::string unquoted;
  const std::vector<std::string> pieces = split(line, "\"");
  for (size_t i = 0; i < pieces.size(); i += 2) unquoted += pieces[i];
  const auto count = [&](char letter) { return std::count(unquoted.begin(), unquoted.end(), letter); };
  if (line.find('\t') != std::string_view::npos) return '\t';
  return count(';') + count(',') == 0 ? ' ' : count(';') >= count(',') ? ';' : ',';
}

}  // namespace

std::vector<CsvRow> parse_csv(std::string_view text) {
  for (std::string_view line; !text.empty(); text.remove_prefix(std::min(text.size(), line.size() + 1))) {
    line = first_line(text);
    if (!trimmed(line).empty() && !line.starts_with('#') && !line.starts_with("sep=")) break;
  }
  const char separator = separator_of(first_line(text));
  csv_parser parser{};
  csv_init(&parser, 0);
  const std::unique_ptr<csv_parser, void (*)(csv_parser*)> owner(&parser, csv_free);
  csv_set_delim(&parser, separator);
  std::vector<CsvRow> rows(1);
  const auto end_cell = [](void* cell, size_t size, void* all) {
    static_cast<std::vector<CsvRow>*>(all)->back().emplace_back(
        trimmed({static_cast<const char*>(cell), size}));
  };
  const auto end_row = [](int, void* all) { static_cast<std::vector<CsvRow>*>(all)->emplace_back(); };
  if (csv_parse(&parser, text.data(), text.size(), end_cell, end_row, &rows) != text.size())
    fail("cannot read a table: {}", csv_strerror(csv_error(&parser)));
  csv_fini(&parser, end_cell, end_row, &rows);
  for (CsvRow& row : rows) {
    if (separator == ' ' || std::count(row.begin(), row.end(), "") == std::ssize(row)) std::erase(row, "");
  }
  std::erase(rows, CsvRow{});
  return rows;
}

// A spreadsheet runs a cell that starts like a formula, unless an apostrophe leads it.
std::string csv_text(const std::string& text) {
  const std::string plain = printable(text);
  std::string quoted =
      plain.find_first_of("=+-@") == plain.find_first_not_of(' ') && !trimmed(plain).empty() ? "'" : "";
  for (const char letter : plain) quoted += letter == '"' ? "\"\"" : std::string(1, letter);
  return quoted.find_first_of(",;\"") == std::string::npos ? quoted : '"' + quoted + '"';
}

}  // namespace trainctl
