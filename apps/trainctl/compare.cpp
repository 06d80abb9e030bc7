#include "lib/experiment/compare.h"

#include <memory>

#include "apps/trainctl/command.h"
#include "lib/core/error.h"

namespace trainctl {
namespace {

struct CompareOptions {
  std::vector<std::string> paths;
  std::vector<int> epochs;
  std::string format = "text";
};

int compare(const CompareOptions& options) {
  if (options.paths.empty()) refuse("compare needs the folder of at least one run, such as runs/*");
  std::vector<RunResult> runs;
  for (const std::string& path : options.paths) {
    for (RunResult& run : read_results(path)) runs.push_back(std::move(run));
  }
  const Table table = compare_runs(runs, options.epochs);
  fmt::print("{}", options.format == "markdown" ? table.as_markdown() : table.as_text());
  return 0;
}

}  // namespace

Command compare_command() {
  const auto o = std::make_shared<CompareOptions>();
  return {"compare",
          "Print runs' time and validation accuracy side by side",
          "  trainctl compare runs/*\n"
          "  trainctl compare runs/none runs/1bit --epochs 100,150,200 --format markdown",
          {texts_flag("runs", o->paths, "PATH", "Run folders, or folders of them"),
           number_flag("--epochs", o->epochs, {1}, "Also show these epochs"),
           choice_flag("--format", o->format, {"text", "markdown"}, "Form of the table")},
          [o] { return compare(*o); }};
}

}  // namespace trainctl
