#include "lib/commands/report/html.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "lib/base/text/text.h"
#include "lib/base/text/units.h"
#include "lib/commands/report/markup.h"
#include "lib/commands/report/page.h"
#include "lib/commands/report/plots.h"
#include "lib/commands/report/sheet.h"
#include "lib/training/checkpoint/hub_download.h"
#include "lib/training/config/options.h"
#include "models/imported_name.h"

namespace trainctl {
namespace {

/// As many figures as fit beside a name, down to the width at which each row becomes a card.
constexpr size_t kMostFiguresAcross = 8;

constexpr const char* kComparisonStyle = R"(
body{max-width:76rem}
h3{font-size:1rem;margin:1.6rem 0 .3rem;break-after:avoid}
ul{padding-left:1.2rem}
li{margin:.3rem 0}
.answer{font-size:1.1rem;max-width:52rem}
pre{white-space:pre-wrap;background:#f5f5f5;padding:.6rem .8rem;font-size:.85rem}
.warning{border-left:4px solid #e69f00;background:#fff8e8;padding:.5rem .8rem;margin:.6rem 0}
table{margin:.6rem 0}
td,tbody th{white-space:normal}
tbody th{overflow-wrap:anywhere;min-width:7rem}
tr>:first-child{position:static}
.group th{font-style:italic;border-top:1px solid #bbb;padding-top:.5rem}
.best{font-weight:700}
.better{color:#0060a0}
.worse{color:#b04a00}
.legend{display:flex;flex-wrap:wrap;gap:.1rem 1.2rem;font-size:.9rem;margin:.4rem 0}
.legend svg{vertical-align:-2px;margin-right:.3rem}
.plots,.panels{display:grid;grid-template-columns:repeat(auto-fill,minmax(min(100%,22rem),1fr));gap:.6rem 2rem}
.plots{grid-auto-flow:dense}
figure{margin:0;break-inside:avoid}
figure.several{grid-column:1/-1}
.panels svg{width:100%;max-width:32rem;height:auto}
@media screen and (max-width:60rem){
thead{display:none}
table,tbody{display:block}
tbody tr{display:grid;grid-template-columns:repeat(auto-fill,minmax(6.8rem,1fr));padding:.35rem 0;border-top:1px solid #e4e4e4}
tbody th{grid-column:1/-1;font-weight:600}
td,tbody th{text-align:left;padding:.1rem .4rem .1rem 0}
td::before{content:attr(data-label);display:block;color:#666;font-size:.72rem;font-weight:400}
tbody tr.group{background:#f2f2f2}
.group th{background:none;border:0;padding-top:.1rem}}
@media print{.plots,.panels:has(svg+svg){grid-template-columns:1fr 1fr}}
)";

std::string table_html(const Sheet& sheet) {
  std::string html = "<table><thead><tr><th></th>";
  for (const std::string& heading : sheet.headings)
    html += fmt::format(R"(<th scope="col">{}</th>)", markup_text(heading));
  html += "</tr></thead><tbody>\n";
  for (const Sheet::Line& line : sheet.lines) {
    html += line.entries.empty() ? fmt::format(R"(<tr class="group"><th colspan="{}">{}</th>)",
                                               sheet.headings.size() + 1, markup_text(line.name))
                                 : fmt::format(R"(<tr><th scope="row">{}</th>)", markup_text(line.name));
    for (size_t i = 0; i < line.entries.size(); ++i) {
      const auto& [text, is_best] = line.entries[i];
      const std::string kind = is_best ? "best" : text == "better" || text == "worse" ? text : "";
      html += fmt::format(R"(<td data-label="{}" class="{}">{}</td>)", markup_text(sheet.headings[i]), kind,
                          text.empty() ? "–" : markup_text(text));
    }
    html += "</tr>\n";
  }
  return html + "</tbody></table>\n";
}

std::string tables_html(const Sheet& sheet) {
  const size_t figures = sheet.headings.size();
  const size_t tables = (figures + kMostFiguresAcross - 1) / kMostFiguresAcross;
  std::string html;
  for (size_t i = 0; i < tables; ++i)
    html += table_html(sheet.part(figures * i / tables, figures * (i + 1) / tables));
  return html;
}

std::string sections_html(const Comparison& comparison) {
  const Figures main = main_figures(comparison);
  std::string html;
  for (const Section& section : comparison.sections) {
    html +=
        fmt::format("<h2>{}</h2>{}", section.epoch > 0 ? fmt::format("Epoch {}", section.epoch) : "Summary",
                    tables_html(in_rows(comparison, section, main)));
  }
  return html + fmt::format("<p class=\"quiet\">{}</p>\n",
                            markup_text(fmt::format("{}", fmt::join(comparison.methods, " "))));
}

std::string other_figures_html(const Comparison& comparison) {
  if (!comparison.options.figures.empty()) return "";
  const Figures main = main_figures(comparison);
  Figures rest = figure_names();
  std::erase_if(rest,
                [&](const std::string& figure) { return std::count(main.begin(), main.end(), figure) > 0; });
  return "<h2>Other figures</h2>" + tables_html(in_rows(comparison, comparison.sections.back(), rest));
}

std::string legend_html(const std::vector<LegendEntry>& entries, const char* kind) {
  std::string html;
  for (const auto& [name, key] : entries) {
    html += fmt::format(
        R"(<span><svg width="22" height="12" viewBox="-11 -6 22 12" aria-hidden="true">{}</svg>{}</span>)",
        key, markup_text(name));
  }
  return html.empty() ? "" : fmt::format("<p class=\"legend {}\">{}</p>\n", kind, html);
}

std::string plots_html(const Comparison& comparison) {
  const Facets facets(comparison);
  const std::vector<Plot> plots = plots_of(comparison, facets);
  if (plots.empty()) return "";
  std::string html =
      R"(<h2>Plots</h2><p class="quiet">Lines are means over seeds. Bands and whiskers run from the lowest seed to the highest, but a speed-up's whisker is its interval.)";
  if (facets.leaves_some_out())
    html += fmt::format(" Only the first {} configurations are drawn.", Style::kCount);
  html += R"( <span class="screen">Point at a plot for its values.</span></p>)" +
          legend_html(legend_of(facets), "series") + R"(<div class="plots">)";
  for (const Plot& plot : plots) {
    html += fmt::format(R"(<figure id="{}" class="{}"><h3>{}</h3><div class="panels">)", plot.name,
                        plot.panels.size() > 1 ? "several" : "", markup_text(plot.title));
    for (const Chart& panel : plot.panels) html += panel.svg();
    html += "</div>" + legend_html(plot.marks, "marks") + "</figure>\n";
  }
  return html + "</div>\n";
}

std::string setting_of(const Comparison& comparison) {
  size_t runs = 0;
  for (const Column& column : comparison.columns) runs += column.runs.size();
  std::string text = fmt::format("{} of {}.", counted(static_cast<int64_t>(runs), "run"),
                                 counted(std::ssize(comparison.columns), "configuration"));
  const Column& baseline = comparison.columns[comparison.baselines.of_column.front()];
  if (const RunResult& run = baseline.runs.front(); !run.data.empty() && !run.hardware.empty()) {
    text += fmt::format(
        " {} {} on {}, at a global batch of {}, on {}.",
        comparison.columns.size() > 1
            ? (comparison.baselines.groups.size() > 1 ? "The first baseline, " : "The baseline, ") +
                  comparison.labels.shown(baseline.name) + ", is"
            : "It is",
        run.option("network"), run.data, run.global_batch, run.hardware);
  }
  return text;
}

/// The flags that were typed for the first baseline. A page is passed on, so a path shows only its last name.
std::string job_html(const Comparison& comparison) {
  const size_t baseline = comparison.baselines.of_column.front();
  const RunResult& run = comparison.columns[baseline].runs.front();
  if (run.typed.empty()) return "";
  std::string command = "trainctl train";
  for (const std::string& key : run.typed) {
    const Meaning meaning = meaning_of(key);
    const std::string value = key == "network" ? without_folder(run.option(key)) : run.option(key);
    const bool may_be_private = key == "mpirun-arg" || key == "net-interface";
    if (meaning.effect == Effect::none || value.empty() || may_be_private) continue;
    const bool is_path = meaning.is_input_path && !names_hub_model(value);
    const fs::path path = (fs::path(value) / "").parent_path();
    command += fmt::format(" --{}={}", key, shell_word(is_path ? path.filename().string() : value));
  }
  const std::string others =
      comparison.variables.empty()
          ? ""
          : fmt::format(" The other configurations differ in --{}.", fmt::join(comparison.variables, ", --"));
  return fmt::format(
      "<h2>The job</h2><p>{}</p><pre>{}</pre>\n",
      markup_text(fmt::format("{} ran on {} with this command.{}", comparison.name_of(baseline),
                              counted(static_cast<int64_t>(std::max<size_t>(1, run.hosts)), "host"), others)),
      markup_text(command));
}

}  // namespace

std::string as_html(const Comparison& comparison) {
  std::string html = page_start(comparison.title.empty() ? "Comparison of runs" : comparison.title,
                                setting_of(comparison), kComparisonStyle);
  for (const std::string& line : comparison.answer)
    html += fmt::format("<p class=\"answer\">{}</p>\n", markup_text(line));
  for (const std::string& warning : comparison.warnings)
    html += fmt::format("<p class=\"warning\"><b>Warning:</b> {}</p>\n", markup_text(warning));
  std::string findings;
  for (const std::string& finding : comparison.findings)
    findings += fmt::format("<li>{}</li>\n", markup_text(finding));
  if (!findings.empty()) findings = "<h2>Each configuration</h2><ul>" + findings + "</ul>\n";
  return html + sections_html(comparison) + job_html(comparison) + plots_html(comparison) +
         other_figures_html(comparison) + findings + kPageEnd;
}

}  // namespace trainctl
