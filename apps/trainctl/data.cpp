#include "apps/trainctl/command.h"
#include "data/fetch.h"
#include "data/packed.h"
#include "data/survey.h"
#include "lib/base/core/error.h"
#include "lib/base/text/terminal.h"
#include "lib/base/text/text.h"
#include "lib/base/text/units.h"
#include "lib/training/config/options.h"

namespace trainctl {
namespace {

struct FetchOptions {
  std::string name, url, md5;
};

int fetch(const FetchOptions& options) {
  if (options.name.empty()) refuse("data fetch needs a name: cifar10 or cifar100");
  fmt::print(
      "{}\n",
      fetch_cifar({cifar_sets()[options.name == "cifar100" ? 1 : 0], options.url, options.md5}).string());
  return 0;
}

int check(const std::string& path, const RunConfig& config) {
  if (path.empty()) refuse("data check needs the path of a folder, an archive or a .rec file");
  DataSpec spec = config.data.source;
  spec.use = DataSpec::Use::check;
  spec.seed = config.seed;
  (fs::is_regular_file(path) && !is_packed_data(path) ? spec.data_train : spec.data_dir) = path;
  const Data data = open_data(spec);
  fmt::print("{}\n", survey(data));
  for (const std::string& notice :
       balance_notices(data.class_names, data.train->class_counts(data.class_names.size()), false))
    print_note(notice);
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
  const auto config = std::make_shared<RunConfig>();
  std::vector<Flag> flags = flags_of(
      *config,
      "dataset val-dir labels val-labels label-column class-depth val-fraction seed alpha pixel-range");
  flags.insert(flags.begin(), text_flag("path", *path, "PATH", "What --data-dir would be, or a .rec file"));
  return {"data check", "Report a data set's classes, sizes, duplicates, leaks and every unreadable file",
          "  trainctl data check photos\n"
          "  trainctl data check train.rec",
          flags, [path, config] { return check(*path, *config); }};
}

}  // namespace trainctl
