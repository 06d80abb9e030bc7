#include "lib/core/table.h"

#include <fmt/format.h>

#include <algorithm>

#include "lib/core/text.h"

namespace trainctl {
namespace {

using Rows = std::vector<std::vector<std::string>>;

size_t width_of(const std::string& text) {
  return std::count_if(text.begin(), text.end(), [](char byte) { return (byte & 0xc0) != 0x80; });
}

/// Escapes each cell and pads it to its column's width.
Rows aligned(Rows rows, size_t text_columns, std::string (*escape)(std::string_view)) {
  std::vector<size_t> widths;
  for (auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()), 3);
    for (size_t i = 0; i < row.size(); ++i)
      widths[i] = std::max(widths[i], width_of(row[i] = escape(row[i])));
  }
  for (auto& row : rows) {
    row.resize(widths.size());
    for (size_t i = 0; i < row.size(); ++i)
      row[i].insert(i < text_columns ? row[i].size() : 0, widths[i] - width_of(row[i]), ' ');
  }
  return rows;
}

std::string markdown_literal(std::string_view text) {
  std::string escaped;
  for (const char letter : printable(text)) {
    if (std::string_view("\\`*_[]<>|&~$").find(letter) != std::string_view::npos) escaped += '\\';
    escaped += letter;
  }
  return escaped;
}

}  // namespace

std::string Table::as_text() const {
  std::string text;
  for (const auto& row : aligned(rows, text_columns, printable)) {
    const std::string line = fmt::format("{}", fmt::join(row, "  "));
    text += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  }
  return text;
}

std::string Table::as_markdown() const {
  Rows cells = aligned(rows, text_columns, markdown_literal);
  std::vector<std::string> rule;
  for (const std::string& heading : cells.front()) {
    rule.push_back(std::string(width_of(heading) - 1, '-') + (rule.size() < text_columns ? '-' : ':'));
  }
  cells.insert(cells.begin() + 1, rule);
  std::string text;
  for (const auto& row : cells) text += fmt::format("| {} |\n", fmt::join(row, " | "));
  return text;
}

}  // namespace trainctl
