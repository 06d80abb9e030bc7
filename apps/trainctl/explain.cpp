#include "lib/commands/explain/explain.h"

#include "apps/trainctl/hardware.h"
#include "apps/trainctl/rank.h"
#include "lib/base/text/terminal.h"
#include "lib/base/text/text.h"
#include "lib/base/text/units.h"
#include "lib/commands/experiment/config_file.h"
#include "lib/commands/explain/answer_text.h"
#include "lib/distributed/comm/host.h"
#include "lib/training/config/options.h"
#include "lib/training/config/resolve.h"
#include "lib/training/launch/supervisor.h"

namespace trainctl {
namespace {

/// More ranks than this on one host would measure nothing but their crowding.
constexpr int kMostLocalWorkers = 32;
constexpr size_t kMostBandwidths = 100;

struct ExplainOptions {
  Settings train;
  std::string config, bandwidth, latency, step_time, tensors;
  bool json = false;
  bool only_as_typed = false;
};

/// A run's emulated link is the one to ask about, unless another is typed.
void take_link_from_settings(ExplainOptions& o) {
  for (const auto& [key, text] : {std::pair{"bandwidth", &o.bandwidth}, {"latency", &o.latency}}) {
    if (text->empty() && has(o.train, key)) *text = o.train[key].front();
    o.train.erase(key);
  }
  o.train.erase("project-from");
}

Assumptions assumptions_of(const ExplainOptions& o) {
  Assumptions assumed{.only_as_typed = o.only_as_typed, .tensors = o.tensors};
  for (const std::string& rate : o.bandwidth.empty() ? std::vector<std::string>{} : split(o.bandwidth, ","))
    assumed.bandwidths.push_back(parse_bandwidth("--bandwidth", rate));
  if (assumed.bandwidths.size() > kMostBandwidths)
    refuse("--bandwidth takes at most {} rates", kMostBandwidths);
  if (!o.latency.empty()) assumed.latency = parse_duration("--latency", o.latency, false);
  if (!o.step_time.empty()) assumed.step_seconds = parse_duration("--step-time", o.step_time, true);
  if (assumed.latency && assumed.bandwidths.empty())
    refuse("--latency describes a link together with --bandwidth. Add that");
  if (!assumed.bandwidths.empty() && (launched_ranks() > 1 || has(o.train, "hostfile")))
    refuse("--bandwidth stands in for the links between real ranks. Drop it, or drop -H and mpirun");
  return assumed;
}

int start_ranks(const ExplainOptions& o, const RunConfig& resolved) {
  if (resolved.launch.hostfile.empty() && resolved.layout.workers > kMostLocalWorkers) {
    refuse("-n {} with no --hostfile has no links to measure. Add -H, or --bandwidth such as 10gbit",
           resolved.layout.workers);
  }
  LaunchPlan plan = launch_plan(resolved.layout, resolved.launch, "explain", o.train);
  if (const auto crowding = crowding_of(plan)) refuse("{}", *crowding);
  if (!o.step_time.empty()) plan.arguments.push_back("--step-time=" + o.step_time);
  if (!o.tensors.empty()) plan.arguments.push_back("--tensors=" + fs::absolute(o.tensors).string());
  if (o.only_as_typed) plan.arguments.emplace_back("--only-as-typed");
  if (o.json) plan.arguments.emplace_back("--json");
  if (resolved.launch.hostfile.empty())
    print_note("all ranks are on this host. For a network's figures add -H, or --bandwidth");
  fetch_weights_for_ranks(resolved);
  Launcher launcher;
  check_hosts(plan, launcher);
  return launcher.run(plan).status;
}

int explain(ExplainOptions o) {
  o.train = with_config_file(o.train, o.config);
  take_link_from_settings(o);
  const Assumptions assumed = assumptions_of(o);
  const Settings plain = explained_settings(o.train, assumed);
  const bool measures_links = assumed.bandwidths.empty();
  if (measures_links && !launched_rank()) return start_ranks(o, resolve(plain));
  return take_part(measures_links, as_given(plain).launch, [&](Transport& transport) {
    if (const auto findings = explain(o.train, assumed, transport, real_hardware(), print_note)) {
      const Json answer = answer_of(*findings);
      fmt::print("{}", o.json ? json_text(answer, 2) + '\n' : answer_text(answer));
    }
    return 0;
  });
}

}  // namespace

Command explain_command() {
  const auto o = std::make_shared<ExplainOptions>();
  std::vector<Flag> flags{
      text_flag("--bandwidth", o->bandwidth, "RATE,...",
                "Of each host's link, such as 1gbit, or several to compare (measured between the ranks)"),
      text_flag("--latency", o->latency, "TIME", "Of that link, one way (100us)"),
      text_flag("--step-time", o->step_time, "TIME",
                "Of a worker's step without communication, such as 146ms (measured)"),
      text_flag("--tensors", o->tensors, "FILE",
                "Predict for any model, from the shapes in its safetensors file; needs --step-time"),
      switch_flag("--only-as-typed", o->only_as_typed, "Try only the codec that these flags describe"),
      switch_flag("--json", o->json, "Print JSON")};
  for (Flag& flag : configurable_flags(o->train, o->config)) {
    if (flag.group != kLinkGroup) flags.push_back(std::move(flag));
  }
  return {"explain", "Predict what each codec would gain for a run",
          "  trainctl explain -H hosts -n 3 --network resnet110\n"
          "  trainctl explain -n 64 --bandwidth 10gbit --latency 50us --step-time 146ms\n"
          "  trainctl explain -n 8 --bandwidth 1gbit --tensors model.safetensors --step-time 2s",
          flags, [o] { return explain(*o); }};
}

}  // namespace trainctl
