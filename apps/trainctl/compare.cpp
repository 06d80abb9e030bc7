#include <map>
#include <memory>

#include "apps/trainctl/command.h"
#include "lib/core/error.h"
#include "lib/os/locked_folder.h"
#include "lib/report/find_runs.h"
#include "lib/report/formats.h"
#include "lib/report/html.h"
#include "lib/report/plots.h"
#include "lib/text/terminal.h"

namespace trainctl {
namespace {

struct Request {
  std::vector<std::string> paths;
  CompareOptions options;
  std::string format = "text";
  std::string plots;
};

void write_plots(const Comparison& comparison, const fs::path& folder) {
  const LockedFolder lock(folder, "Choose another --plots");
  const std::vector<Plot> plots = plots_of(comparison);
  if (plots.empty()) print_note("--plots: the runs have no epoch to draw yet");
  for (const Plot& plot : plots) write_file_atomically(folder / (plot.name + ".svg"), {bytes_of(plot.svg)});
}

int compare(Request request) {
  if (request.paths.empty()) refuse("compare needs the folder of at least one run, such as runs/*");
  CompareOptions& options = request.options;
  if (!options.target_accuracy.empty()) parse_target_accuracy(options.target_accuracy);
  FoundRuns found = find_runs(request.paths);
  for (const std::string& path : found.skipped) print_note(path + " holds no run, and is left out");
  const Manifest sweep = found.sweep.value_or(Manifest{});
  if (options.epochs.empty()) options.epochs = sweep.compare.epochs;
  if (options.target_accuracy.empty()) options.target_accuracy = sweep.compare.target_accuracy;

  Comparison comparison = compare(std::move(found.runs), options, sweep.compare.baseline);
  comparison.title = sweep.name;
  if (!request.plots.empty()) write_plots(comparison, request.plots);
  const std::map<std::string, std::string (*)(const Comparison&)> formats{
      {"text", as_text}, {"markdown", as_markdown}, {"csv", as_csv},
      {"json", as_json}, {"latex", as_latex},       {"html", as_html}};
  fmt::print("{}", formats.at(request.format)(comparison));
  for (const std::string& warning :
       request.format == "csv" ? comparison.warnings : std::vector<std::string>{})
    print_note(warning);
  return 0;
}

}  // namespace

void print_comparison(const std::string& folder) { compare({.paths = {folder}}); }

Command compare_command() {
  const auto r = std::make_shared<Request>();
  return {"compare",
          "Set runs side by side, and say which differences are real",
          "  trainctl compare runs/*\n"
          "  trainctl compare runs/none runs/1bit old-mxnet.log --epochs 100,150,200 --format markdown\n"
          "  trainctl compare runs/compression --format html > report.html",
          {texts_flag("runs", r->paths, "PATH", "Runs, sweeps, folders of them, MXNet logs, or globs"),
           number_flag("--epochs", r->options.epochs, {1}, "Add a table for each of these epochs"),
           text_flag("--baseline", r->options.baseline, "NAME",
                     "The column that others are set against (the first uncompressed one)"),
           text_flag("--target-accuracy", r->options.target_accuracy, "X",
                     "Add the time to reach this, such as 90%"),
           choice_flag("--format", r->format, {"text", "markdown", "csv", "json", "latex", "html"},
                       "Form of the output"),
           text_flag("--plots", r->plots, "DIR", "Also write the plots there, as SVG files")},
          [r] { return compare(*r); }};
}

}  // namespace trainctl
