#include "lib/doctor/doctor.h"
#include <unistd.h>
#include "apps/trainctl/hardware.h"
#include "apps/trainctl/rank.h"
#include "lib/comm/host.h"
#include "lib/text/json.h"
#include "lib/text/terminal.h"
#include "lib/text/text.h"

namespace trainctl {
namespace {

constexpr double kSecondsForRanks = 10;
constexpr std::array kStateNames{"ok", "missing", "broken"};
constexpr std::array kStateColours{Colour::green, Colour::yellow, Colour::red};

void print_findings(const std::vector<Finding>& findings, bool as_json) {
  Json list = Json::array();
  for (const Finding& f : findings) {
    const auto state = static_cast<size_t>(f.state);
    list.push_back({{"topic", f.topic},
                    {"state", kStateNames[state]},
                    {"detail", f.detail},
                    {"remedy", f.remedy.empty() ? Json() : Json(f.remedy)}});
    if (as_json) continue;
    fmt::print("{}{:13}{}\n",
               coloured(fmt::format("{:9}", kStateNames[state]), kStateColours[state], STDOUT_FILENO),
               f.topic, printable(f.detail));
    if (!f.remedy.empty()) fmt::print("{:22}{}\n", "", printable(f.remedy));
  }
  if (as_json) fmt::print("{}\n", json_text(list, 2));
}

int doctor(bool as_json) {
  if (launched_rank()) {
    if (as_json) refuse("under mpirun, doctor only says which ranks joined. Drop --json");
    return take_part(true, kSecondsForRanks, [](Transport& transport) {
      fmt::print("{}", call_the_roll(transport));
      return 0;
    });
  }
  const std::vector<Finding> findings =
      examine(real_hardware(), {cuda_libraries(), nccl_version(), why_no_gpu()});
  print_findings(findings, as_json);
  bool has_device = false;
  for (const Finding& f : findings) {
    if (f.state == Finding::State::broken) return kExitFailure;
    has_device = has_device || (f.state == Finding::State::ok && has_word("processor GPU", f.topic));
  }
  return has_device ? 0 : kExitFailure;
}

}  // namespace

Command doctor_command() {
  const auto json = std::make_shared<bool>();
  return {"doctor",
          "Check the processor, GPUs, libraries, MPI and cached data",
          "  trainctl doctor\n"
          "  mpirun -n 4 --hostfile hosts trainctl doctor",
          {switch_flag("--json", *json, "Print JSON")},
          [json] { return doctor(*json); }};
}

}  // namespace trainctl
