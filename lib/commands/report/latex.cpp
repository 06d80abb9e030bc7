#include "lib/commands/report/latex.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <utility>

#include "lib/base/text/text.h"
#include "lib/commands/report/latex_text.h"
#include "lib/commands/report/sheet.h"

namespace trainctl {
namespace {

/// In points. The article class has 345 at 10 pt, and a little less in proportion at 11 and 12. With two
/// columns it has 229.5 for each, and conferences' styles have a little more.
constexpr double kPageWidth = 330, kColumnWidth = 226;
constexpr double kMostLines = 34;
constexpr double kBoldWidening = 1.16;
/// In ems. A longer name wraps.
constexpr double kWidestName = 13;

struct Size {
  const char* command;
  double em, padding;
};
constexpr std::array<Size, 4> kSizes{
    {{"", 10, 6}, {"\\small", 9.25, 4}, {"\\footnotesize", 8.5, 3}, {"\\scriptsize", 8, 2.5}}};

/// In two lines, where that makes the column narrower.
std::vector<std::string> lines_of_heading(const std::string& heading, double room) {
  std::vector<std::string> best{heading};
  double narrowest = latex_width(heading);
  for (size_t at = heading.find(' '); at != std::string::npos && latex_width(heading) > room;
       at = heading.find(' ', at + 1)) {
    const std::vector<std::string> lines{heading.substr(0, at), heading.substr(at + 1)};
    if (const double width = std::max(latex_width(lines[0]), latex_width(lines[1])); width < narrowest) {
      narrowest = width;
      best = lines;
    }
  }
  return best;
}

double entries_width(const Sheet& sheet, size_t column) {
  double widest = 0;
  for (const Sheet::Line& line : sheet.lines) {
    if (line.entries.empty()) continue;
    const Sheet::Entry& entry = line.entries[column];
    widest = std::max(widest,
                      std::min(kWidestName, latex_width(entry.text)) * (entry.is_best ? kBoldWidening : 1));
  }
  return widest;
}

double width_of(const Sheet& sheet, const Size& size) {
  double ems = latex_width(sheet.corner);
  for (const Sheet::Line& line : sheet.lines) {
    if (!line.entries.empty()) ems = std::max(ems, std::min(kWidestName, latex_width(line.name)));
  }
  for (size_t column = 0; column < sheet.headings.size(); ++column) {
    double widest = entries_width(sheet, column);
    for (const std::string& line : lines_of_heading(sheet.headings[column], widest))
      widest = std::max(widest, latex_width(line));
    ems += widest;
  }
  return ems * size.em + 2 * size.padding * static_cast<double>(sheet.headings.size() + 1);
}

bool fits(const Sheet& sheet, const Size& size, double room) { return width_of(sheet, size) <= room; }

std::string wrapped(const std::string& text, double ems) {
  if (latex_width(text) <= ems) return latex_text(text);
  return fmt::format("\\parbox[t]{{{:g}em}}{{\\raggedright {}\\strut}}", ems, latex_text(text, true));
}

/// What is too wide goes on in another table, with the names again.
std::vector<Sheet> split_across(const Sheet& sheet, double room) {
  std::vector<Sheet> parts;
  for (size_t first = 0, end = 0; first < sheet.headings.size(); first = end) {
    for (end = first + 1;
         end < sheet.headings.size() && fits(sheet.part(first, end + 1), kSizes.back(), room);)
      ++end;
    parts.push_back(sheet.part(first, end));
  }
  return parts;
}

/// A tabular cannot break across pages. Where it can, this breaks between groups.
std::vector<Sheet> split_down(const Sheet& sheet) {
  const auto height = [](const Sheet::Line& line) {
    return line.entries.empty() ? 1.5 : std::max(1.0, std::ceil(latex_width(line.name) / kWidestName));
  };
  const auto heads = [](const Sheet::Line& line) { return line.entries.empty(); };
  std::vector<Sheet> parts;
  const Sheet::Line* group = nullptr;
  double used = kMostLines;
  for (auto line = sheet.lines.begin(); line != sheet.lines.end(); ++line) {
    double needed = height(*line);
    if (heads(*line)) {
      group = &*line;
      for (auto next = line + 1; next != sheet.lines.end() && !heads(*next); ++next) needed += height(*next);
    }
    if (used + needed > kMostLines) {
      parts.push_back({sheet.corner, sheet.headings, {}});
      used = 0;
      if (group != nullptr && group != &*line) parts.back().lines.push_back(*group);
    }
    parts.back().lines.push_back(*line);
    used += height(*line);
  }
  return parts;
}

std::string line_of(const Sheet::Line& line) {
  std::string text = wrapped(line.name, kWidestName);
  for (const Sheet::Entry& entry : line.entries) {
    std::string cell = entry.text.empty() ? "--" : wrapped(entry.text, kWidestName);
    if (entry.text.size() > 1 && entry.text[0] == '-' &&
        std::isdigit(static_cast<unsigned char>(entry.text[1])) != 0 && cell[0] == '-')
      cell.replace(0, 1, "$-$");
    text += " & " + (entry.is_best ? "\\textbf{" + cell + '}' : cell);
  }
  return text + " \\\\\n";
}

std::string tabular_of(const Sheet& sheet, const Size& size, double points,
                       const std::vector<std::string>& footnotes) {
  const auto across = [&](const char* shape, const std::string& text) {
    const double room = std::floor((points - 2 * size.padding) / size.em / kBoldWidening);
    return fmt::format("\\multicolumn{{{}}}{{l}}{{{}{}}} \\\\\n", sheet.headings.size() + 1, shape,
                       wrapped(text, room));
  };
  std::string text = fmt::format("\\begin{{tabular}}{{l{}}}\n\\toprule\n{}",
                                 std::string(sheet.headings.size(), 'r'), latex_text(sheet.corner));
  for (size_t column = 0; column < sheet.headings.size(); ++column) {
    std::vector<std::string> lines = lines_of_heading(sheet.headings[column], entries_width(sheet, column));
    for (std::string& line : lines) line = latex_text(line);
    text += " & " +
            (lines.size() == 1 ? lines[0] : fmt::format("\\shortstack[r]{{{}}}", fmt::join(lines, "\\\\")));
  }
  text += " \\\\\n";
  for (const Sheet::Line& line : sheet.lines) {
    if (line.entries.empty() || &line == sheet.lines.data()) text += "\\midrule\n";
    text += line.entries.empty() ? across("\\itshape ", line.name) : line_of(line);
  }
  text += "\\bottomrule\n";
  for (const std::string& footnote : footnotes) text += across("", footnote);
  return text + "\\end{tabular}";
}

std::vector<Sheet> sheets_that_fit(const Comparison& comparison, bool by_rows, double room) {
  std::vector<Sheet> sheets;
  for (const Section& section : comparison.sections) sheets.push_back(in_columns(comparison, section));
  by_rows = by_rows || !std::all_of(sheets.begin(), sheets.end(),
                                    [&](const Sheet& sheet) { return fits(sheet, kSizes[2], room); });
  for (size_t i = 0; by_rows && i < sheets.size(); ++i) {
    Figures figures = main_figures(comparison);
    // What the other columns imply gives way first. Accuracy and speed always stay.
    for (const char* spare : {"verdict", "epoch-time", "time-to-target", "difference", "bytes"}) {
      if (comparison.options.figures.empty() &&
          !fits(in_rows(comparison, comparison.sections[i], figures), kSizes.back(), room))
        std::erase(figures, spare);
    }
    sheets[i] = in_rows(comparison, comparison.sections[i], figures);
  }
  std::erase_if(sheets, [](const Sheet& sheet) { return sheet.lines.empty(); });
  return sheets;
}

}  // namespace

std::string as_latex(const Comparison& comparison, const Presentation& presentation) {
  std::string text = "% Needs \\usepackage{booktabs}.\n";
  const char* continued = "";
  const double room = presentation.is_narrow ? kColumnWidth : kPageWidth;
  for (const Sheet& whole :
       sheets_that_fit(comparison, presentation.in_rows || presentation.is_narrow, room)) {
    for (const Sheet& narrow : split_across(whole, room)) {
      const Size& size = *std::find_if(kSizes.begin(), kSizes.end() - 1,
                                       [&](const Size& s) { return fits(narrow, s, room); });
      for (const Sheet& sheet : split_down(narrow)) {
        const std::string table =
            fmt::format("{{{}\\setlength{{\\tabcolsep}}{{{:g}pt}}%\n{}}}\n", size.command, size.padding,
                        tabular_of(sheet, size, room, comparison.footnotes));
        text += presentation.caption.empty()
                    ? "\\noindent" + table + "\\par\\medskip\n\n"
                    : fmt::format(
                          "\\begin{{table}}[htbp]\n\\centering\n\\caption{{{}{}}}\n\\smallskip\n{}\\end{{"
                          "table}}\n\n",
                          latex_text(presentation.caption), std::exchange(continued, " (continued)"), table);
      }
    }
  }
  for (const auto& lines : {comparison.answer, comparison.findings, remarks(comparison)}) {
    for (const std::string& line : lines) text += "% " + printable(line) + '\n';
  }
  return text;
}

}  // namespace trainctl
