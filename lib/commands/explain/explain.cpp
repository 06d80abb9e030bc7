#include "lib/commands/explain/explain.h"

#include <fmt/ranges.h>

#include "lib/base/text/text.h"
#include "lib/base/text/units.h"
#include "lib/commands/explain/candidates.h"
#include "lib/commands/explain/foreign_tensors.h"
#include "lib/distributed/comm/host.h"
#include "lib/distributed/comm/measure_link.h"
#include "lib/training/checkpoint/init_weights.h"
#include "lib/training/config/choice.h"
#include "lib/training/train/device_choice.h"
#include "lib/training/train/devices.h"
#include "lib/training/train/own_network.h"

namespace trainctl {

namespace {

constexpr int kMostWorkers = 1024;
constexpr double kDefaultLatency = 100e-6;
constexpr double kSecondsOfSteps = 3;
/// Without --num-examples, for a model whose data is unknown.
constexpr int64_t kAssumedStepsAnEpoch = 1000;

/// The data only says how many steps there are, so it may be smaller than the job that is asked about.
DataSummary stretched(DataSummary data, const RunConfig& c,
                      const std::function<void(const std::string&)>& note) {
  for (const std::string& notice : data.notices) note(notice);
  if (data.train_examples == 0) return data;
  if (c.data.source.train_limit > 0) data.train_examples = c.data.source.train_limit;
  if (data.train_examples < c.layout.global_batch) {
    note(fmt::format("the {} is larger than the {} training examples, so an epoch is taken to be one step",
                     c.layout.batch_arithmetic(), data.train_examples));
    data.train_examples = c.layout.global_batch;
  }
  return data;
}

DataSummary assumed_data(const RunConfig& c, const std::function<void(const std::string&)>& note) {
  if (c.data.source.train_limit == 0)
    note(
        fmt::format("an epoch is taken to be {} steps. --num-examples says otherwise", kAssumedStepsAnEpoch));
  return {"none", kAssumedStepsAnEpoch * c.layout.global_batch, 1, {"a", "b"}};
}

void check_foreign(const Settings& typed, const Assumptions& assumed) {
  if (!assumed.step_seconds)
    refuse("--tensors gives only shapes, so no step can be timed. Add --step-time, such as 146ms");
  for (const char* key : {"network", "num-layers", "init-weights", "freeze", "sample-classes", "dataset",
                          "data-dir", "data-train"}) {
    if (has(typed, key))
      refuse("--tensors stands in for a network and its data, and so for --{}. Drop one of them", key);
  }
}

std::string command_of(Settings plain, const Layout& layout) {
  // The command finds the defaults of a --config run by itself, unless that run does not say which they were.
  if (has(plain, kInheritedKey) && !has_word(plain.at(kInheritedKey).front(), kUnknownTyping)) {
    const Settings all = plain;
    std::erase_if(plain, [&](const auto& entry) { return !is_typed(all, entry.first); });
  }
  for (const char* key : {"kv-store", "num-servers", kRepeatedInputsKey, kInheritedKey}) plain.erase(key);
  plain["num-workers"] = {std::to_string(layout.workers)};
  std::vector<std::string> words = arguments_of(plain);
  std::ranges::transform(words, words.begin(), shell_word);
  return fmt::format("trainctl train {}", fmt::join(words, " "));
}

std::optional<Findings> investigate(const Settings& typed, const Assumptions& assumed, Transport& transport,
                                    const Hardware& hardware,
                                    const std::function<void(const std::string&)>& tell) {
  Group group(transport, 0);
  const auto note = [&](const std::string& text) {
    if (group.is_root()) tell(text);
  };
  check_agreement(group, typed);
  const Settings plain = explained_settings(typed, assumed);
  const bool measures_links = assumed.bandwidths.empty();
  Facts facts{.ranks = measures_links ? std::optional(transport.size()) : std::nullopt};
  RunConfig c = resolve(plain, facts);
  if (measures_links) group = Group(transport, c.layout.servers);
  facts.weights = broadcast_card(
      group, InitWeights(group.is_root() ? c.model.init_weights : "", c.model.spec.network).card());
  facts.plugin = broadcast_plugin(group, as_given(typed));
  const bool is_foreign = !assumed.tensors.empty();
  const Data data = group.is_worker() && !is_foreign ? open_data(c.data.source) : Data{};
  const Roster roster = exchange_roster(group, data.train ? summarize(data) : DataSummary{});
  facts.data = stretched(is_foreign ? assumed_data(c, note) : roster.data, c, note);
  facts.core_share = roster.core_share;
  facts.graph = broadcast_graph(
      group, group.is_root() ? find_own_network(resolve(plain, facts), plain, facts.weights, hardware).graph
                             : nullptr);
  const DeviceChoice devices =
      choose_devices(plain, facts, {roster.place_on_host, group.is_worker() ? 1 : 0}, group, hardware);
  if (!devices.notice.empty()) note(devices.notice);
  facts.is_bfloat16_faster = devices.is_bfloat16_faster;
  c = resolve(devices.settings, facts);
  const Graph graph = build_graph(c);

  Findings findings{.network = c.model.spec.network,
                    .parameters = graph.parameters.count(),
                    .store = c.layout.store_name(),
                    .global_batch = c.layout.global_batch,
                    .steps_per_epoch = c.optimizer.schedule.steps_per_epoch,
                    .step_measured = !assumed.step_seconds,
                    .link_measured = measures_links,
                    .bandwidths = assumed.bandwidths};
  findings.sampled_classes = graph.sampled_classes;
  findings.link = measures_links ? measure_link(group, Care::thorough)
                                 : Link{assumed.bandwidths.front(), kDefaultLatency};
  findings.link.latency = assumed.latency.value_or(findings.link.latency);

  findings.candidates = (assumed.only_as_typed ? typed_candidates : candidates_of)(plain, typed, facts);
  findings.gives_advice = !assumed.only_as_typed;
  if (measures_links && roster.has_one_host) {  // On one host, --gc-type auto takes no codec.
    for (Candidate& candidate : std::span(findings.candidates).subspan(1)) candidate.harshness.reset();
  }
  CostRequest request{{}, findings.link.latency, kSecondsOfSteps, assumed.step_seconds};
  for (const Candidate& candidate : findings.candidates) request.candidates.push_back(candidate.compression);
  StepCosts costs;
  if (!is_foreign) {
    costs = measure_step_costs({c, graph, data, roster, group, hardware}, request);
    findings.command = command_of(plain, c.layout);
  } else if (group.is_root()) {
    const std::vector<Bucket> buckets = buckets_of_file(assumed.tensors);
    costs = estimate_step_costs(*make_worker_device(c, 0, 0, hardware), buckets, c.layout.servers, request);
    findings.network = fs::path(assumed.tensors).filename();
    findings.parameters = 0;
    for (const op::Slice& slice : joined(buckets).slices) findings.parameters += slice.count;
    note(fmt::format("the codecs were timed on {}, for some of the tensors, and scaled", costs.device));
  }
  if (!group.is_root()) return std::nullopt;

  if (findings.step_measured && costs.timed_batch != c.layout.pass_size())
    note(fmt::format("a whole step takes too long to repeat, so a batch of {} was timed and scaled",
                     costs.timed_batch));
  findings.device = costs.device;
  findings.step_seconds = costs.step_seconds;
  for (size_t i = 0; i < findings.candidates.size(); ++i)
    findings.candidates[i].cost = costs.of_candidates[i];
  return findings;
}

}  // namespace

Settings explained_settings(const Settings& typed, const Assumptions& assumed) {
  Settings settings = typed;
  if (!has(typed, "kv-store")) settings["kv-store"] = {"dist_sync"};
  const RunConfig given = as_given(settings);
  const Layout& layout = given.layout;
  if (given.output.resume)
    refuse("explain starts no run, so it has none to --resume. Pass the run's flags instead");
  if (!layout.is_distributed() || layout.is_asynchronous())
    refuse("explain predicts synchronous workers, not --kv-store {}. Use dist_sync or dist_allreduce",
           layout.store_name());
  if (layout.workers > kMostWorkers)
    refuse("-n {} is past explain's limit of {} workers", layout.workers, kMostWorkers);
  if (layout.store == StoreKind::dist_allreduce && has(typed, "num-workers") && layout.workers == 1)
    refuse("with -n 1, --kv-store dist_allreduce sends nothing. Raise -n");
  if (assumed.step_seconds == 0) refuse("--step-time must be above 0");
  if (!assumed.tensors.empty()) check_foreign(typed, assumed);
  const Facts facts{.ranks = launched_ranks() > 1 ? std::optional(launched_ranks()) : std::nullopt};
  // Without --gc-type, each codec's flags go to that codec.
  if (has(typed, "gc-type")) resolve(settings, facts);
  Settings plain = uncompressed(settings);
  // A bad file is refused before ranks are started. Once they run, only rank 0 needs the file.
  if (!assumed.tensors.empty() && launched_ranks() <= 1) buckets_of_file(assumed.tensors);
  candidates_of(plain, typed, facts);
  return plain;
}

std::optional<Findings> explain(const Settings& typed, const Assumptions& assumed, Transport& transport,
                                const Hardware& hardware,
                                const std::function<void(const std::string&)>& note) {
  try {
    return investigate(typed, assumed, transport, hardware, note);
  } catch (const std::exception& error) {
    transport.announce_failure(error);
    throw;
  }
}

}  // namespace trainctl
