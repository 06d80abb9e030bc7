#include <memory>

#include "apps/trainctl/command.h"
#include "lib/base/core/error.h"
#include "lib/base/os/child.h"
#include "lib/base/os/locked_folder.h"
#include "lib/base/os/outputs.h"
#include "lib/base/text/terminal.h"
#include "lib/base/text/text.h"
#include "lib/commands/report/by_epoch.h"
#include "lib/commands/report/find_runs.h"
#include "lib/commands/report/formats.h"
#include "lib/commands/report/html.h"
#include "lib/commands/report/latex.h"
#include "lib/commands/report/plots.h"

namespace trainctl {
namespace {

struct Request {
  std::vector<std::string> paths;
  CompareOptions options;
  std::string format = "text";
  Presentation presentation;
  std::string figures, plots;
  std::optional<double> equal_within;
  bool as_pdf = false, by_epoch = false;
};

void convert_to_pdf(const fs::path& svg) {
  const Finished converter = run_to_end({"rsvg-convert", "--format=pdf", fs::absolute(svg)});
  if (converter.status == kCouldNotExecute) refuse("--pdf needs rsvg-convert. Install librsvg2-bin");
  if (converter.status != 0)
    fail("rsvg-convert could not convert {}: {}", svg.string(), trimmed(converter.errors));
  write_file_atomically(fs::path(svg).replace_extension(".pdf"), {bytes_of(converter.output)});
}

void write_plots(const Comparison& comparison, const fs::path& folder, bool as_pdf) {
  const LockedFolder lock(folder, "Choose another --plots");
  const Facets facets(comparison);
  const std::vector<Plot> plots = plots_of(comparison, facets);
  if (plots.empty()) print_note("--plots: the runs have no epoch to draw yet");
  if (facets.leaves_some_out())
    print_note(fmt::format("--plots: only the first {} configurations are drawn", Style::kCount));
  for (const Plot& plot : plots) {
    check_replaceable(folder / (plot.name + ".svg"), kSvgOutput);
    if (as_pdf) check_replaceable(folder / (plot.name + ".pdf"), kPdfOutput);
  }
  for (const Plot& plot : plots) {
    write_file_atomically(folder / (plot.name + ".svg"), {bytes_of(plot.svg())});
    if (as_pdf) convert_to_pdf(folder / (plot.name + ".svg"));
  }
}

std::string formatted(const Comparison& comparison, const std::string& format,
                      const Presentation& presentation) {
  if (format == "json") return as_json(comparison);
  if (format == "html") return as_html(comparison);
  const auto write = format == "csv"        ? as_csv
                     : format == "latex"    ? as_latex
                     : format == "markdown" ? as_markdown
                                            : as_text;
  return write(comparison, presentation);
}

void check_request(const Request& r) {
  if (r.paths.empty()) refuse("compare needs the folder of at least one run, such as runs/*");
  if (r.as_pdf && r.plots.empty()) refuse("--pdf is a form of the plots. Add --plots DIR");
  if ((!r.presentation.caption.empty() || r.presentation.is_narrow) && r.format != "latex")
    refuse("{} is for --format latex. Add that, or drop it",
           r.presentation.is_narrow ? "--narrow" : "--caption");
  if (r.by_epoch && r.format != "csv") refuse("--by-epoch is for --format csv. Add that, or drop it");
  const CompareOptions& o = r.options;
  if (r.by_epoch && (!o.epochs.empty() || !(o.baseline + o.best_over + o.target_accuracy + r.plots).empty() ||
                     r.equal_within || r.presentation.in_rows))
    refuse(
        "--by-epoch lists every run and epoch, and compares none. Drop the flags other than --format and "
        "--label");
  if (!r.figures.empty() && (r.format == "csv" || r.format == "json"))
    refuse("--columns is for tables that people read, and {} has every figure. Drop it", r.format);
  check_options(r.options);
}

int compare(Request request) {
  request.options.figures = parse_figures(request.figures);
  request.options.equal_within = request.equal_within.value_or(0);
  check_request(request);
  FoundRuns found = find_runs(request.paths);
  for (const std::string& path : found.skipped) print_note(path + " holds no run, and is left out");
  if (request.by_epoch) {
    const std::vector<Column> columns = make_columns(std::move(found.runs)).columns;
    fmt::print("{}", csv_by_epoch(columns, Labels(request.options.labels, columns)));
    return 0;
  }
  const Manifest sweep = found.sweep.value_or(Manifest{});
  Comparison comparison = compare(std::move(found.runs), request.options, sweep.compare);
  comparison.title = sweep.name;
  comparison.predictions = std::move(found.predictions);
  if (!request.plots.empty()) write_plots(comparison, request.plots, request.as_pdf);
  fmt::print("{}", formatted(comparison, request.format, request.presentation));
  for (const std::string& warning :
       request.format == "csv" ? comparison.warnings : std::vector<std::string>{})
    print_note(warning);
  return 0;
}

}  // namespace

void print_comparison(const std::string& folder) { compare({.paths = {folder}}); }

Command compare_command() {
  const auto r = std::make_shared<Request>();
  return {
      "compare",
      "Set runs side by side, and say which differences are real",
      "  trainctl compare runs/*\n"
      "  trainctl compare runs/none runs/1bit old-mxnet.log --epochs 100,150,200 --format markdown\n"
      "  trainctl compare runs/links-small --best-over lr --format latex --plots figures --pdf\n"
      "  trainctl compare runs/compression --format html > report.html",
      {texts_flag("runs", r->paths, "PATH", "Runs, sweeps, folders of them, MXNet logs, or globs"),
       number_flag("--epochs", r->options.epochs, {1}, "Add a table for each of these epochs"),
       text_flag("--baseline", r->options.baseline, "NAME",
                 "The column that others are set against, or KEY=VALUE for one in each group (uncompressed, "
                 "on each link)"),
       text_flag(
           "--best-over", r->options.best_over, "KEY",
           "Show each configuration at its best value of this flag, such as lr; none turns a sweep's off"),
       switch_flag("--rows", r->presentation.in_rows,
                   "A row for each configuration (where columns would not fit)"),
       text_flag("--columns", r->figures, "LIST", "The figures to show, such as accuracy,speedup,bytes"),
       number_flag("--equal-within", r->equal_within, {.high = 100, .low_open = true},
                   "The widest margin, in points, that is reported as equality (2)"),
       texts_flag("--label", r->options.labels, "NAME=TEXT",
                  "Show a configuration, or one word of its name, as this text; may be repeated"),
       switch_flag("--by-epoch", r->by_epoch, "A row of CSV for each run and epoch"),
       switch_flag("--narrow", r->presentation.is_narrow, "Fit LaTeX to one column of a two-column page"),
       text_flag("--caption", r->presentation.caption, "TEXT", "Put LaTeX in a table with this caption"),
       text_flag("--target-accuracy", r->options.target_accuracy, "X",
                 "Add the time to reach this, such as 90%"),
       choice_flag("--format", r->format, {"text", "markdown", "csv", "json", "latex", "html"},
                   "Form of the output"),
       text_flag("--plots", r->plots, "DIR", "Also write the plots there, as SVG files"),
       switch_flag("--pdf", r->as_pdf, "And as PDF files, for LaTeX")},
      [r] { return compare(*r); }};
}

}  // namespace trainctl
