#include <array>

#include "apps/trainctl/command.h"
#include "data/fetch.h"
#include "lib/core/error.h"
#include "lib/core/stopwatch.h"
#include "lib/text/table.h"
#include "lib/text/terminal.h"
#include "lib/text/text.h"
#include "lib/text/units.h"

namespace trainctl {
namespace {

struct FetchOptions {
  std::string name, url, md5;
};

int fetch(const FetchOptions& options) {
  if (options.name.empty()) refuse("data fetch needs a name: cifar10 or cifar100");
  const bool on_terminal = terminal_width() > 0;
  Stopwatch since_shown;
  int64_t shown = 0;
  const auto show = [&](int64_t done, int64_t total) {
    if (done == shown || (done != total && since_shown.seconds() < (on_terminal ? 0.2 : 5))) return;
    since_shown.restart();
    shown = done;
    fmt::print(stderr, "downloaded {}{}{}", human_bytes(static_cast<double>(done)),
               total > 0 ? " of " + human_bytes(static_cast<double>(total)) : "",
               !on_terminal    ? "\n"
               : done == total ? "\x1b[K\n"
                               : "\x1b[K\r");
  };
  fmt::print("{}\n",
             fetch_cifar({cifar_sets()[options.name == "cifar100" ? 1 : 0], options.url, options.md5, show})
                 .string());
  return 0;
}

int check(const std::string& path) {
  if (path.empty()) refuse("data check needs the path of a folder or a .rec file");
  DataSpec spec{.use = DataSpec::Use::check};
  (fs::is_regular_file(path) ? spec.data_train : spec.data_dir) = path;
  const Data data = open_data(spec);
  std::vector<std::array<int64_t, 2>> counts(data.class_names.size());
  for (int64_t i = 0; i < data.train->size(); ++i) ++counts[data.train->label(i)][0];
  for (int64_t i = 0; i < data.val->size(); ++i) ++counts[data.val->label(i)][1];
  Table table{{{"class", "train", "val"}}};
  for (size_t c = 0; c < counts.size(); ++c)
    table.rows.push_back({data.class_names[c], with_commas(counts[c][0]), with_commas(counts[c][1])});
  fmt::print("{}: {} classes, {} training and {} validation images\n\n{}\n", data.name, counts.size(),
             with_commas(data.train->size()), with_commas(data.val->size()), table.as_text());
  for (const std::string& notice : data.notices) print_note(notice);
  for (const std::string& problem : data.problems) fmt::print("{}\n", printable(problem));
  fmt::print("{}\n", data.problems.empty() ? "no problems" : counted(std::ssize(data.problems), "problem"));
  return data.problems.empty() ? 0 : kExitUsage;
}

}  // namespace

Command data_fetch_command() {
  const auto o = std::make_shared<FetchOptions>();
  return {"data fetch",
          "Download a data set into the cache, and print its folder",
          "  trainctl data fetch cifar10",
          {choice_flag("name", o->name, {"cifar10", "cifar100"}, "The data set"),
           text_flag("--url", o->url, "URL", "Where the archive is (its authors' site)"),
           text_flag("--md5", o->md5, "HEX", "The archive's checksum (the official one's)")},
          [o] { return fetch(*o); }};
}

Command data_check_command() {
  const auto path = std::make_shared<std::string>();
  return {"data check",
          "Report a data set's classes, counts and every unreadable file",
          "  trainctl data check photos\n"
          "  trainctl data check train.rec",
          {text_flag("path", *path, "PATH", "What --data-dir would be, or a .rec file")},
          [path] { return check(*path); }};
}

}  // namespace trainctl
