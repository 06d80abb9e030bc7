#include <fmt/core.h>

#include "apps/trainctl/command.h"
#include "apps/trainctl/hardware.h"
#include "lib/base/text/text.h"
#include "lib/commands/bench/plugin_check.h"
#include "lib/training/config/named_values.h"

namespace trainctl {

Command plugin_check_command() {
  struct Request {
    std::string path;
    Settings train;
    bool json = false;
  };
  const auto r = std::make_shared<Request>();
  std::vector<Flag> flags{text_flag("FILE", r->path, "FILE", "The plugin"),
                          switch_flag("--json", r->json, "Print JSON")};
  for (Flag& flag : train_flags(r->train)) {
    if (has_word("--network --dataset --data-dir --batch-size --seed --timeout --gc-option", flag.name()))
      flags.emplace_back(std::move(flag)).group.clear();
  }
  return {"plugin check", "Try a codec's round trip, bytes, error and speed",
          "  trainctl plugin check my_codec.py\n"
          "  trainctl plugin check my_codec.py --network resnet110 --batch-size 32 --json",
          flags, [r] {
            const Json findings = check_plugin(r->path, r->train, real_hardware());
            remember_named({{"gc-plugin", {r->path}}});
            fmt::print("{}", r->json ? json_text(findings, 2) + '\n' : plugin_check_text(findings));
            return 0;
          }};
}

}  // namespace trainctl
