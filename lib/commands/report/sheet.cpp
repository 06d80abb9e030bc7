#include "lib/commands/report/sheet.h"

#include <fmt/format.h>

#include <algorithm>

namespace trainctl {
namespace {

bool lists(const Figures& figures, const std::string& figure) {
  return std::count(figures.begin(), figures.end(), figure) > 0;
}

/// In each group, the best figure is marked only if its interval is clear of every other figure's.
std::vector<Sheet::Entry> entries_of(const Comparison& comparison, const Row& row) {
  std::vector<Sheet::Entry> entries;
  for (const Cell& cell : row.cells) entries.push_back({cell.text});
  if (row.best == Row::Best::neither) return entries;
  const auto beats = [&](const Cell& a, const Cell& b) {
    return a.text != b.text && (row.best == Row::Best::least ? a.high < b.low : a.low > b.high);
  };
  for (const BaselineGroup& group : comparison.baselines.groups) {
    std::vector<size_t> present = group.members;
    std::erase_if(present, [&](size_t i) { return std::isnan(row.cells[i].value); });
    for (const size_t i : present) {
      const auto beaten =
          std::ranges::count_if(present, [&](size_t other) { return beats(row.cells[i], row.cells[other]); });
      entries[i].is_best = beaten > 0 && beaten + 1 == std::ssize(present);
    }
  }
  return entries;
}

/// A row without a heading qualifies the one before it, and here shares its cell.
void qualify(std::vector<Sheet::Entry>& entries, const Row& row) {
  for (size_t i = 0; i < entries.size(); ++i) {
    const Cell& cell = row.cells[i];
    if (cell.text.empty()) continue;
    entries[i].text = row.figure == "verdict" ? fmt::format("{} {:.1f}", row.label, cell.value)
                                              : entries[i].text + ' ' + cell.text;
  }
}

}  // namespace

Sheet Sheet::part(size_t first, size_t end) const {
  const auto slice = [&](const auto& all) {
    return std::vector(all.begin() + static_cast<ptrdiff_t>(first),
                       all.begin() + static_cast<ptrdiff_t>(end));
  };
  Sheet sheet{corner, slice(headings), lines};
  for (Line& line : sheet.lines) {
    if (!line.entries.empty()) line.entries = slice(line.entries);
  }
  return sheet;
}

Figures main_figures(const Comparison& comparison) {
  Figures figures = comparison.options.figures;
  if (figures.empty()) {
    for (const char* figure : {"seeds", "epochs"}) {
      const Row* row = comparison.sections.back().find(figure);
      const auto stands_out = [&](const Cell& cell) {
        return cell.text != fmt::format("{:g}", row->cells.front().value);
      };
      if (row != nullptr && std::any_of(row->cells.begin(), row->cells.end(), stands_out))
        figures.emplace_back(figure);
    }
    figures.insert(figures.end(),
                   {"accuracy", "difference", "verdict", "epoch-time", "speedup", "time-to-target", "bytes"});
  }
  if (!lists(figures, "best-value")) figures.insert(figures.begin(), "best-value");
  return figures;
}

Sheet in_columns(const Comparison& comparison, const Section& section) {
  Sheet sheet;
  for (const Column& column : comparison.columns)
    sheet.headings.push_back(comparison.labels.shown(column.name));
  const Figures main = main_figures(comparison);
  for (const Row& row : section.rows) {
    const bool is_chosen = comparison.options.figures.empty() || lists(main, row.figure);
    if (row.figure.empty() || !is_chosen) continue;
    sheet.lines.push_back({row.label, entries_of(comparison, row)});
    const auto has_interval = [](const Cell& cell) { return !cell.interval.empty(); };
    if (section.epoch > 0 || !lists(main, row.figure) ||
        std::none_of(row.cells.begin(), row.cells.end(), has_interval))
      continue;
    Sheet::Line& line = sheet.lines.emplace_back(Sheet::Line{"  at 95%"});
    for (const Cell& cell : row.cells) line.entries.push_back({cell.interval});
  }
  if (comparison.baselines.groups.size() > 1) {
    Sheet::Line& line = sheet.lines.emplace_back(Sheet::Line{"set against"});
    for (const size_t baseline : comparison.baselines.of_column)
      line.entries.push_back({comparison.name_of(baseline)});
  }
  return sheet;
}

Sheet in_rows(const Comparison& comparison, const Section& section, const Figures& figures) {
  Sheet sheet{section.epoch > 0 ? fmt::format("epoch {}", section.epoch) : ""};
  std::vector<std::vector<Sheet::Entry>> by_figure;
  for (const std::string& figure : figures) {
    for (const Row& row : section.rows) {
      if (row.figure != figure) continue;
      if (row.heading.empty()) {
        qualify(by_figure.back(), row);
      } else {
        sheet.headings.push_back(row.heading);
        auto& entries = by_figure.emplace_back(entries_of(comparison, row));
        for (size_t i = 0; i < entries.size(); ++i) {
          if (!row.cells[i].interval.empty()) entries[i].text += ' ' + row.cells[i].interval;
        }
      }
    }
  }
  if (by_figure.empty()) return sheet;
  const Baselines& baselines = comparison.baselines;
  for (const BaselineGroup& group : baselines.groups) {
    const Column& baseline = comparison.columns[group.baseline];
    const std::string words = words_for(baseline, baselines.keys);
    if (baselines.groups.size() > 1)
      sheet.lines.push_back(
          {words.empty() ? "against " + comparison.name_of(group.baseline) : comparison.labels.shown(words)});
    for (const size_t i : group.members) {
      const std::string& name = comparison.columns[i].name;
      const std::string rest = name_without(name, keys_in(words));
      Sheet::Line& line = sheet.lines.emplace_back(Sheet::Line{comparison.labels.shown_as_part(name, rest)});
      for (const auto& entries : by_figure) line.entries.push_back(entries[i]);
    }
  }
  return sheet;
}

}  // namespace trainctl
