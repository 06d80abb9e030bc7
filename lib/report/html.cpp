#include "lib/report/html.h"

#include <fmt/format.h>

#include "lib/report/chart.h"
#include "lib/report/markup.h"
#include "lib/report/page.h"
#include "lib/report/plots.h"
#include "lib/text/units.h"

namespace trainctl {
namespace {

constexpr const char* kStyle = R"(
ul{padding-left:1.2rem}
li{margin:.3rem 0}
.warning{border-left:4px solid #e69f00;background:#fff8e8;padding:.5rem .8rem;margin:.6rem 0}
thead th span{display:inline-block}
thead svg{vertical-align:-1px;margin-right:.25rem}
.main>*{font-weight:600}
.detail>*{color:#555}
.detail>th:first-child{padding-left:1rem}
.better{color:#0060a0;font-weight:600}
.worse{color:#b04a00;font-weight:600}
.plots{display:grid;grid-template-columns:repeat(auto-fit,minmax(min(100%,22rem),1fr));gap:1.6rem 2.5rem}
figure{margin:0;max-width:32rem;break-inside:avoid}
figure svg{width:100%;height:auto}
@media print{.plots{grid-template-columns:1fr 1fr;gap:1rem}}
)";

/// A long name breaks between its options, not inside one.
std::string heading_of(const std::string& name) {
  std::string html;
  for (const std::string& word : split(name, " "))
    html += fmt::format("{}<span>{}</span>", html.empty() ? "" : " ", markup_text(word));
  return html;
}

std::string table_html(const Comparison& comparison, const Section& section) {
  std::string html = R"(<div class="wide" tabindex="0"><table><thead><tr><th></th>)";
  for (size_t i = 0; i < comparison.columns.size(); ++i) {
    const std::string key =
        i < Style::kCount
            ? fmt::format(R"(<svg width="12" height="12" aria-hidden="true">{}</svg>)", Style(i).marker(6, 6))
            : "";
    html +=
        fmt::format(R"(<th scope="col">{}</th>)",
                    heading_of(comparison.columns[i].name).insert(std::string_view("<span>").size(), key));
  }
  html += "</tr></thead><tbody>\n";
  for (const Row& row : section.rows) {
    const bool is_verdict = row.key.ends_with("_verdict");
    const bool is_main = row.key.ends_with("val_accuracy_percent") && !row.key.starts_with("best");
    html += fmt::format(R"(<tr class="{}"><th scope="row">{}</th>)",
                        is_main                                      ? "main"
                        : is_verdict || row.key.ends_with("_points") ? "detail"
                                                                     : "",
                        markup_text(row.label));
    for (const Cell& cell : row.cells) {
      const bool stands_out = is_verdict && (cell.text == "better" || cell.text == "worse");
      html += fmt::format("<td{}>{}</td>", stands_out ? " class=\"" + cell.text + '"' : "",
                          cell.text.empty() ? "–" : markup_text(cell.text));
    }
    html += "</tr>\n";
  }
  return html + "</tbody></table></div>\n";
}

std::string setting_of(const Comparison& comparison) {
  size_t runs = 0;
  for (const Column& column : comparison.columns) runs += column.runs.size();
  std::string text = fmt::format("{} of {}.", counted(static_cast<int64_t>(runs), "run"),
                                 counted(std::ssize(comparison.columns), "configuration"));
  const Column& baseline = comparison.columns[comparison.baseline];
  if (const RunResult& run = baseline.runs.front(); !run.data.empty() && !run.hardware.empty()) {
    text += fmt::format(" {} {} on {}, at a global batch of {}, on {}.",
                        comparison.columns.size() > 1 ? "The baseline, " + baseline.name + ", is" : "It is",
                        run.option("network"), run.data, run.global_batch, run.hardware);
  }
  return text;
}

}  // namespace

std::string as_html(const Comparison& comparison) {
  std::string html = page_start(comparison.title.empty() ? "Comparison of runs" : comparison.title,
                                setting_of(comparison), kStyle);
  for (const std::string& warning : comparison.warnings)
    html += fmt::format("<p class=\"warning\"><b>Warning:</b> {}</p>\n", markup_text(warning));
  std::string findings;
  for (const std::string& finding : comparison.findings)
    findings += fmt::format("<li>{}</li>\n", markup_text(finding));
  if (!findings.empty()) html += "<ul>" + findings + "</ul>\n";
  for (const Section& section : comparison.sections)
    html +=
        fmt::format("<h2>{}</h2>{}", section.epoch > 0 ? fmt::format("Epoch {}", section.epoch) : "Summary",
                    table_html(comparison, section));
  html += fmt::format("<p class=\"quiet\">{}</p>\n",
                      markup_text(fmt::format("{}", fmt::join(comparison.methods, " "))));
  if (const std::vector<Plot> plots = plots_of(comparison); !plots.empty()) {
    html +=
        R"(<h2>Plots</h2><p class="quiet">Lines are means over seeds; bands and whiskers run from the lowest seed to the highest.)";
    if (comparison.columns.size() > Style::kCount)
      html += fmt::format(" Only the first {} configurations are drawn.", Style::kCount);
    html += R"( <span class="screen">Point at a plot for its values.</span></p><div class="plots">)";
    for (const Plot& plot : plots) html += "<figure>" + plot.svg + "</figure>\n";
    html += "</div>\n";
  }
  return html + kPageEnd;
}

}  // namespace trainctl
