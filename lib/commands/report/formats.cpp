#include "lib/commands/report/formats.h"

#include <fmt/ranges.h>

#include "lib/base/text/csv.h"
#include "lib/base/text/json.h"
#include "lib/base/text/table.h"
#include "lib/base/text/text.h"
#include "lib/base/text/width.h"
#include "lib/commands/report/sheet.h"

namespace trainctl {
namespace {

constexpr size_t kWidestText = 120;

std::vector<Sheet> sheets_of(const Comparison& comparison, bool by_rows) {
  std::vector<Sheet> sheets;
  for (const Section& section : comparison.sections)
    sheets.push_back(by_rows ? in_rows(comparison, section, main_figures(comparison))
                             : in_columns(comparison, section));
  std::erase_if(sheets, [](const Sheet& sheet) { return sheet.lines.empty(); });
  return sheets;
}

Table table_of(const Sheet& sheet, const std::string& indent = "") {
  Table table{{sheet.headings}};
  table.rows[0].insert(table.rows[0].begin(), sheet.corner);
  const bool has_groups = sheet.lines.front().entries.empty();
  for (const Sheet::Line& line : sheet.lines) {
    if (line.entries.empty()) table.bold.emplace(table.rows.size(), 0);
    auto& cells = table.rows.emplace_back(1, (has_groups && !line.entries.empty() ? indent : "") + line.name);
    for (const Sheet::Entry& entry : line.entries) {
      if (entry.is_best) table.bold.emplace(table.rows.size() - 1, cells.size());
      cells.push_back(entry.text.empty() ? "-" : entry.text);
    }
  }
  return table;
}

/// As one table, so that the sections' columns line up.
std::string columns_text(const Comparison& comparison) {
  Table all;
  for (const Sheet& sheet : sheets_of(comparison, false)) {
    if (!all.rows.empty()) all.rows.emplace_back();
    for (auto& row : table_of(sheet).rows) all.rows.push_back(std::move(row));
  }
  return all.as_text();
}

std::string number_text(double value, int decimals) {
  return std::isfinite(value) ? fmt::format("{:.{}f}", value, decimals) : "";
}

/// What programs get of a row: one figure or several, each with a text for every column.
struct Field {
  std::string key;
  bool holds_words = false;
  std::vector<std::string> texts;
};

std::vector<Field> fields_of(const Row& row) {
  const std::string stem = row.key.substr(0, row.key.rfind('_'));
  Field values{row.key, row.holds_words};
  Field margins{stem + "_margin_points"};
  Field runs{stem + "_runs"};
  for (const Cell& cell : row.cells) {
    values.texts.push_back(row.holds_words ? (cell.word.empty() ? cell.text : cell.word)
                                           : number_text(cell.value, row.decimals));
    margins.texts.push_back(number_text(cell.margin, row.decimals));
    runs.texts.push_back(std::to_string(cell.runs.value_or(0)));
  }
  std::vector fields{values};
  if (row.figure == "difference") fields.push_back(margins);
  if (row.cells.front().runs) fields.push_back(runs);
  return fields;
}

/// The fields that only programs get come last, where they move no other.
std::vector<Field> csv_fields(const Comparison& comparison) {
  std::vector<Field> fields;
  std::vector<Field> details;
  for (const Section& section : comparison.sections) {
    for (const Row& row : section.rows) {
      for (Field& field : fields_of(row)) {
        if (section.epoch > 0) field.key.insert(0, fmt::format("epoch_{}_", section.epoch));
        const bool is_detail = row.label.empty() || row.key.ends_with("_equal_within_points");
        (is_detail ? details : fields).push_back(std::move(field));
      }
    }
  }
  if (comparison.baselines.groups.size() > 1) {
    Field& field = details.emplace_back(Field{"baseline", true});
    for (const size_t baseline : comparison.baselines.of_column)
      field.texts.push_back(comparison.name_of(baseline));
  }
  fields.insert(fields.end(), details.begin(), details.end());
  return fields;
}

Json json_of(const Field& field, size_t column) {
  const std::string& text = field.texts[column];
  if (text.empty()) return nullptr;
  return field.holds_words && !(parse_number<double>(text) && Json::accept(text)) ? Json(text)
                                                                                  : Json::parse(text);
}

}  // namespace

std::vector<std::string> remarks(const Comparison& comparison) {
  std::vector<std::string> lines = comparison.methods;
  for (const std::string& warning : comparison.warnings) lines.push_back("Warning: " + warning);
  return lines;
}

std::string as_text(const Comparison& comparison, const Presentation& presentation) {
  std::string text = columns_text(comparison);
  const bool is_too_wide =
      display_width(text.substr(0, text.find('\n'))) > kWidestText && comparison.columns.size() > 2;
  if (presentation.in_rows || is_too_wide) {
    text.clear();
    for (const Sheet& sheet : sheets_of(comparison, true))
      text += (text.empty() ? "" : "\n") + table_of(sheet, "  ").as_text();
  }
  std::string above, below;
  for (const std::string& line : comparison.answer) above += printable(line) + '\n';
  for (const std::string& line : remarks(comparison)) below += printable(line) + '\n';
  return (above.empty() ? "" : above + '\n') + text + (below.empty() ? "" : '\n' + below);
}

std::string as_markdown(const Comparison& comparison, const Presentation& presentation) {
  std::vector<std::string> blocks;
  for (const std::string& line : comparison.answer) blocks.push_back(markdown_literal(line) + '\n');
  for (const Sheet& sheet : sheets_of(comparison, presentation.in_rows)) {
    Table table = table_of(sheet);
    if (!presentation.in_rows) table.bold.clear();
    blocks.push_back(table.as_markdown());
  }
  std::string list;
  for (const std::string& line : remarks(comparison)) list += "- " + markdown_literal(line) + '\n';
  if (!list.empty()) blocks.push_back(list);
  return fmt::format("{}", fmt::join(blocks, "\n"));
}

std::string as_csv(const Comparison& comparison, const Presentation& presentation) {
  std::vector<std::vector<std::string>> grid{{presentation.in_rows ? "name" : "figure"}};
  for (const Column& column : comparison.columns)
    grid[0].push_back(csv_text(comparison.labels.shown(column.name)));
  for (const Field& field : csv_fields(comparison)) {
    auto& cells = grid.emplace_back(1, field.key);
    for (const std::string& text : field.texts)
      cells.push_back(field.holds_words && !text.empty() ? csv_text(text) : text);
  }
  const size_t lines = presentation.in_rows ? grid[0].size() : grid.size();
  const size_t cells = presentation.in_rows ? grid.size() : grid[0].size();
  std::string text;
  for (size_t line = 0; line < lines; ++line) {
    for (size_t cell = 0; cell < cells; ++cell)
      text += (presentation.in_rows ? grid[cell][line] : grid[line][cell]) + (cell + 1 < cells ? ',' : '\n');
  }
  return text;
}

std::string as_json(const Comparison& comparison) {
  const auto baseline_of = [&](size_t i) {
    return comparison.columns[comparison.baselines.of_column[i]].name;
  };
  Json columns = Json::array();
  for (const Column& column : comparison.columns) {
    Json json{{"name", column.name},
              {"label", comparison.labels.shown(column.name)},
              {"baseline", baseline_of(columns.size())},
              {"runs", Json::array()},
              {"at_epochs", Json::array()}};
    for (const RunResult& run : column.runs) {
      const auto seed = parse_number<int64_t>(run.option("seed"));
      json["runs"].push_back({{"path", run.path.string()},
                              {"seed", seed ? Json(*seed) : Json()},
                              {"status", run.status},
                              {"projected", run.is_projected()}});
    }
    columns.push_back(std::move(json));
  }
  for (const Section& section : comparison.sections) {
    for (size_t i = 0; section.epoch > 0 && i < columns.size(); ++i)
      columns[i]["at_epochs"].push_back({{"epoch", section.epoch}});
    for (const Row& row : section.rows) {
      for (const Field& field : fields_of(row)) {
        for (size_t i = 0; i < columns.size(); ++i)
          (section.epoch > 0 ? columns[i]["at_epochs"].back() : columns[i]["summary"])[field.key] =
              json_of(field, i);
      }
    }
  }
  const std::string& key = comparison.options.best_over;
  return json_text({{"baseline", baseline_of(0)},
                    {"best_over", key.empty() ? Json() : Json(key)},
                    {"columns", columns},
                    {"answer", comparison.answer},
                    {"findings", comparison.findings},
                    {"methods", comparison.methods},
                    {"warnings", comparison.warnings}},
                   2) +
         '\n';
}

}  // namespace trainctl
