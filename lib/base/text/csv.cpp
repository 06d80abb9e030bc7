#include "lib/base/text/csv.h"

#include <algorithm>
#include <utility>

#include "lib/base/text/text.h"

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

/// Leaves `text` at the separator or line end after the cell. A quote that neither ends a quoted cell nor is
/// doubled stands for itself, since lists that people typed have those.
std::string take_cell(std::string_view& text, char separator) {
  const std::string ends{separator, '\r', '\n'};
  const char* blanks = separator == ' ' ? "\t" : separator == '\t' ? " " : " \t";
  const auto past_blanks = [&](size_t at) {
    return std::min(text.size(), text.find_first_not_of(blanks, at));
  };
  size_t at = past_blanks(0);
  std::string cell;
  if (text.substr(at).starts_with('"')) {
    for (++at; at < text.size(); cell += text[at++]) {
      if (text[at] != '"') continue;
      if (const size_t next = past_blanks(at + 1);
          next == text.size() || ends.find(text[next]) != std::string::npos) {
        at = next;
        break;
      }
      if (text[at + 1] == '"') ++at;
    }
  } else {
    at = std::min(text.size(), text.find_first_of(ends));
    cell = text.substr(0, at);
  }
  text.remove_prefix(at);
  return std::string(trimmed(cell));
}

}  // namespace

Csv parse_csv(std::string_view text) {
  const char* counted_to = text.data();
  for (std::string_view line; !text.empty(); text.remove_prefix(std::min(text.size(), line.size() + 1))) {
    line = first_line(text);
    if (!trimmed(line).empty() && !line.starts_with('#') && !line.starts_with("sep=")) break;
  }
  Csv csv{.separator = separator_of(first_line(text))};
  for (size_t line = 1; !text.empty();) {
    line += std::count(std::exchange(counted_to, text.data()), text.data(), '\n');
    CsvRow row;
    for (bool goes_on = true; goes_on; text.remove_prefix(text.empty() ? 0 : 1)) {
      row.push_back(take_cell(text, csv.separator));
      goes_on = text.starts_with(csv.separator);
    }
    if (csv.separator == ' ' || std::count(row.begin(), row.end(), "") == std::ssize(row))
      std::erase(row, "");
    if (row.empty()) continue;
    csv.rows.push_back(std::move(row));
    csv.lines.push_back(line);
  }
  return csv;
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
