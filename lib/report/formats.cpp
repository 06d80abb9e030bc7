#include "lib/report/formats.h"

#include <fmt/format.h>

#include "lib/text/csv.h"
#include "lib/text/json.h"
#include "lib/text/text.h"

namespace trainctl {
namespace {

std::vector<std::string> heading(const Comparison& comparison, const std::string& corner) {
  std::vector<std::string> names{corner};
  for (const Column& column : comparison.columns) names.push_back(column.name);
  return names;
}

std::vector<std::string> remarks(const Comparison& comparison) {
  std::vector<std::string> lines = comparison.findings;
  lines.insert(lines.end(), comparison.methods.begin(), comparison.methods.end());
  for (const std::string& warning : comparison.warnings) lines.push_back("Warning: " + warning);
  return lines;
}

std::string number_text(double value, int decimals) {
  return std::isfinite(value) ? fmt::format("{:.{}f}", value, decimals) : "";
}

Json number_json(double value, int decimals) {
  return std::isfinite(value) ? Json::parse(number_text(value, decimals)) : Json();
}

bool is_verdict(const Row& row) { return row.key.ends_with("_verdict"); }
bool is_difference(const Row& row) { return row.key.ends_with("_difference_points"); }
std::string runs_key(const Row& row) { return row.key.substr(0, row.key.rfind('_')) + "_runs"; }
std::string margin_key(const Row& row) { return row.key.substr(0, row.key.rfind('_')) + "_margin_points"; }

std::string latex_text(std::string_view text) {
  std::string escaped;
  for (const char letter : printable(text)) {
    const size_t named = std::string_view("\\~^<>|").find(letter);
    if (named != std::string_view::npos) {
      escaped += fmt::format("\\text{}{{}}", std::array{"backslash", "asciitilde", "asciicircum", "less",
                                                        "greater", "bar"}[named]);
    } else if (std::string_view("&%$#_{}").find(letter) != std::string_view::npos) {
      escaped += std::string("\\") + letter;
    } else {
      // Two hyphens would join into a dash.
      escaped += letter == '-' && escaped.ends_with('-') ? "{}-" : std::string(1, letter);
    }
  }
  constexpr std::string_view kPlusMinus = "±";
  for (size_t at = escaped.find(kPlusMinus); at != std::string::npos; at = escaped.find(kPlusMinus))
    escaped.replace(at, kPlusMinus.size(), "$\\pm$");
  return escaped;
}

}  // namespace

Table table_of(const Comparison& comparison, const Section& section) {
  Table table{{heading(comparison, "")}};
  for (const Row& row : section.rows) {
    auto& cells = table.rows.emplace_back(1, row.label);
    for (const Cell& cell : row.cells) cells.push_back(cell.text.empty() ? "-" : cell.text);
  }
  return table;
}

std::string as_text(const Comparison& comparison) {
  Table all;  // As one table, so that their columns line up.
  for (const Section& section : comparison.sections) {
    if (!all.rows.empty()) all.rows.emplace_back();
    for (auto& row : table_of(comparison, section).rows) all.rows.push_back(std::move(row));
  }
  std::string below;
  for (const std::string& line : remarks(comparison)) below += printable(line) + '\n';
  return all.as_text() + (below.empty() ? "" : '\n' + below);
}

std::string as_markdown(const Comparison& comparison) {
  std::vector<std::string> blocks;
  for (const Section& section : comparison.sections)
    blocks.push_back(table_of(comparison, section).as_markdown());
  std::string list;
  for (const std::string& line : remarks(comparison)) list += "- " + markdown_literal(line) + '\n';
  if (!list.empty()) blocks.push_back(list);
  return fmt::format("{}", fmt::join(blocks, "\n"));
}

std::string as_latex(const Comparison& comparison) {
  std::string text = "% Needs \\usepackage{booktabs}.\n";
  for (const Section& section : comparison.sections) {
    text +=
        fmt::format("\\begin{{tabular}}{{l{}}}\n\\toprule\n", std::string(comparison.columns.size(), 'r'));
    Table table = table_of(comparison, section);
    for (auto& row : table.rows) {
      for (std::string& cell : row) cell = cell == "-" ? "--" : latex_text(cell);
      text +=
          fmt::format("{} \\\\\n{}", fmt::join(row, " & "), &row == table.rows.data() ? "\\midrule\n" : "");
    }
    text += "\\bottomrule\n\\end{tabular}\n\n";
  }
  for (const std::string& line : remarks(comparison)) text += latex_text(line) + '\n';
  return text;
}

std::string as_csv(const Comparison& comparison) {
  std::vector<std::string> names = heading(comparison, "figure");
  for (std::string& name : names) name = csv_text(name);
  std::string text = fmt::format("{}\n", fmt::join(names, ","));
  for (const Section& section : comparison.sections) {
    const std::string prefix = section.epoch > 0 ? fmt::format("epoch_{}_", section.epoch) : "";
    for (const Row& row : section.rows) {
      std::string values = prefix + row.key;
      std::string margins = prefix + margin_key(row);
      std::string runs = prefix + runs_key(row);
      for (const Cell& cell : row.cells) {
        runs += ',' + std::to_string(cell.runs.value_or(0));
        values += ',' + (is_verdict(row) ? cell.text : number_text(cell.value, row.decimals));
        margins += ',' + number_text(cell.margin, row.decimals);
      }
      text += values + '\n' + (is_difference(row) ? margins + '\n' : "") +
              (row.cells.front().runs ? runs + '\n' : "");
    }
  }
  return text;
}

std::string as_json(const Comparison& comparison) {
  Json json{{"baseline", comparison.columns[comparison.baseline].name}, {"columns", Json::array()}};
  for (size_t i = 0; i < comparison.columns.size(); ++i) {
    Json column{{"name", comparison.columns[i].name}, {"runs", Json::array()}, {"at_epochs", Json::array()}};
    for (const RunResult& run : comparison.columns[i].runs) {
      const auto seed = parse_number<int64_t>(run.option("seed"));
      column["runs"].push_back(
          {{"path", run.path.string()}, {"seed", seed ? Json(*seed) : Json()}, {"status", run.status}});
    }
    for (const Section& section : comparison.sections) {
      Json& figures = section.epoch > 0 ? column["at_epochs"].emplace_back(Json{{"epoch", section.epoch}})
                                        : column["summary"];
      for (const Row& row : section.rows) {
        const Cell& cell = row.cells[i];
        figures[row.key] =
            is_verdict(row) && !cell.text.empty() ? Json(cell.text) : number_json(cell.value, row.decimals);
        if (is_difference(row)) figures[margin_key(row)] = number_json(cell.margin, row.decimals);
        if (cell.runs) figures[runs_key(row)] = *cell.runs;
      }
    }
    json["columns"].push_back(std::move(column));
  }
  json["findings"] = comparison.findings;
  json["methods"] = comparison.methods;
  json["warnings"] = comparison.warnings;
  return json_text(json, 2) + '\n';
}

}  // namespace trainctl
