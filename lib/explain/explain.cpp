#include "lib/explain/explain.h"

#include <numeric>

#include "lib/core/stopwatch.h"
#include "lib/explain/probe.h"
#include "lib/text/text.h"
#include "lib/text/units.h"
#include "lib/train/init_weights.h"
#include "lib/train/worker.h"

namespace trainctl {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RoundCost, push_bytes, pull_bytes, add_seconds, accept_seconds)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(BucketCost, encode_seconds, rounds)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StepCost, buckets, workers, servers, sizes_vary)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Candidate, name, flags, cost)

namespace {

constexpr int kMostWorkers = 1024;
constexpr double kDefaultLatency = 100e-6;
constexpr double kSecondsOfSteps = 3;
constexpr int kWarmUpSteps = 1;

void clear_codec_flags(TrainOptions& o) {
  o.gc_type = "none";
  o.gc_threshold = "auto";
  o.gc_pull.clear();
  o.gc_rank = o.gc_warmup_epochs = std::nullopt;
  o.gc_ratio = std::nullopt;
  std::erase_if(o.given, [](const auto& flag) { return flag.first.starts_with("--gc-"); });
}

std::vector<std::pair<std::string, std::string>> types_and_pulls() {
  std::vector<std::pair<std::string, std::string>> all;
  for (const std::string& type : codec_names()) {
    all.emplace_back(type, "");
    if (type == "1bit") all.insert(all.end(), {{"2bit", "requantize"}, {"1bit", "requantize"}});
  }
  all.insert(all.end(), {{"2bit", "full"}, {"1bit", "full"}});
  return all;
}

/// Every codec, each with the typed flags that are its own.
std::vector<std::pair<Candidate, TrainOptions>> candidates_of(const TrainOptions& resolved,
                                                              const TrainOptions& typed) {
  std::vector<std::pair<Candidate, TrainOptions>> all;
  for (const auto& [type, pull] : types_and_pulls()) {
    TrainOptions o = resolved;
    clear_codec_flags(o);
    o.gc_type = type;
    o.gc_pull = pull;
    // 2bit cannot take a threshold of 0 or less, which 1bit can.
    if (type == "1bit" || (type == "2bit" && parse_number<double>(typed.gc_threshold).value_or(1) > 0))
      o.gc_threshold = typed.gc_threshold;
    if (type == "powersgd") o.gc_rank = typed.gc_rank;
    if (type == "topk") o.gc_ratio = typed.gc_ratio;
    resolve_codec_flags(o);
    Candidate candidate{type, "--gc-type " + type};
    const auto add = [&](const char* flag, const auto& value) {
      candidate.name += fmt::format(", {} {}", flag, value);
      candidate.flags += fmt::format(" --gc-{} {}", flag, value);
    };
    if (!pull.empty()) add("pull", pull);
    if (type.ends_with("bit") && o.gc_threshold != "auto") add("threshold", o.gc_threshold);
    if (o.gc_rank) add("rank", *o.gc_rank);
    if (o.gc_ratio) add("ratio", *o.gc_ratio);
    all.emplace_back(candidate, o);
  }
  return all;
}

/// On rank 0: for each bucket, and last for the updates, the time that the slowest worker takes. The workers
/// step together, so those that share a host compete as they will in training.
std::vector<double> time_steps(const Group& group, Probe* probe, double round_trip) {
  std::vector<double> total;
  Stopwatch watch;
  int steps = -kWarmUpSteps;
  const auto goes_on = [&] {
    return steps < 1 || (steps + kWarmUpSteps < kMostProbeSteps && watch.seconds() < kSecondsOfSteps);
  };
  for (Stopwatch whole; load<bool>(group.broadcast(packed(goes_on()))); ++steps, whole.restart()) {
    const Stopwatch own;
    std::vector<double> mine = probe != nullptr ? probe->time_step() : std::vector<double>{};
    mine.push_back(own.seconds());
    std::vector<double> slowest;
    double longest = 0;
    for (const Bytes& theirs : group.gather(copy_of(bytes_of(mine)))) {
      std::vector<double> seconds = values_of<double>(theirs);
      longest = std::max(longest, seconds.back());
      seconds.pop_back();
      if (std::reduce(seconds.begin(), seconds.end()) > std::reduce(slowest.begin(), slowest.end()))
        slowest = seconds;
    }
    // A worker that has to wait for a core starts its own clock late.
    if (!slowest.empty()) slowest.front() += std::max(0.0, whole.seconds() - round_trip - longest);
    total.resize(slowest.size());
    if (steps < 0) watch.restart();
    for (size_t i = 0; steps >= 0 && i < total.size(); ++i) total[i] += slowest[i];
  }
  for (double& seconds : total) seconds /= steps;
  return total;
}

/// With an assumed step time, the worker's other work is taken to speed up as much as its step does.
void add_compute(StepCost& cost, const std::vector<double>& seconds, double scale) {
  for (size_t i = 0; i < cost.buckets.size(); ++i) {
    BucketCost& bucket = cost.buckets[i];
    bucket.compute_seconds = scale * seconds[i];
    bucket.update_seconds = scale * seconds.back() / static_cast<double>(cost.buckets.size());
    bucket.encode_seconds *= scale;
    for (RoundCost& round : bucket.rounds) round.accept_seconds *= scale;
  }
}

/// The data only says how many steps there are, so it may be smaller than the job that is asked about.
DataSummary stretched(DataSummary data, const TrainOptions& o,
                      const std::function<void(const std::string&)>& note) {
  for (const std::string& notice : data.notices) note(notice);
  if (data.train_examples == 0) return data;
  data.train_examples = o.num_examples.value_or(data.train_examples);
  if (data.train_examples < global_batch(o)) {
    note(fmt::format("the {} is larger than the {} training examples, so an epoch is taken to be one step",
                     batch_arithmetic(o), data.train_examples));
    data.train_examples = global_batch(o);
  }
  return data;
}

std::optional<Findings> investigate(const TrainOptions& typed, const Assumptions& assumed,
                                    Transport& transport, const Hardware& hardware,
                                    const std::function<void(const std::string&)>& tell) {
  Group group(transport, 0);
  const auto note = [&](const std::string& text) {
    if (group.is_root()) tell(text);
  };
  check_agreement(group, typed);
  TrainOptions o = explained_options(typed, assumed);
  read_init_weights(group, o);
  resolve_layout(o, assumed.bytes_per_second ? std::nullopt : std::optional(transport.size()));
  if (!assumed.bytes_per_second) group = Group(transport, *o.num_servers);
  const Data data = group.is_worker() ? open_data(data_spec(o)) : Data{};
  const Roster roster = exchange_roster(group, group.is_worker() ? &data : nullptr);
  resolve_for_data(o, stretched(roster.data, o, note));
  resolve_threads(o, roster.data, roster.core_share);
  const Graph graph = build_model(model_spec(o));

  Findings findings{.network = o.network,
                    .parameters = graph.parameters.count(),
                    .store = o.kv_store,
                    .global_batch = global_batch(o),
                    .steps_per_epoch = steps_per_epoch(o),
                    .step_measured = !assumed.step_seconds,
                    .link_measured = !assumed.bytes_per_second};
  findings.link =
      assumed.bytes_per_second ? Link{*assumed.bytes_per_second, kDefaultLatency} : measure_link(group);
  findings.link.latency = assumed.latency.value_or(findings.link.latency);

  std::optional<Probe> probe;
  Json mine;
  if (group.is_worker()) {
    auto device = make_worker_device(o, 0, roster.place_on_host, hardware);
    const DeviceInfo info = device->info();
    mine["device"] =
        info.asynchronous ? info.name : fmt::format("{}, {}", info.name, counted(info.threads, "thread"));
    mine["batch"] = probe
                        .emplace(std::move(device), graph, o, *data.train, roster.neighbours,
                                 assumed.step_seconds.has_value())
                        .batch();
  }
  const std::vector<double> seconds = time_steps(group, probe ? &*probe : nullptr, 2 * findings.link.latency);
  for (auto& [candidate, options] : candidates_of(o, typed)) {
    if (group.worker_index() != 0) break;
    CodecConfig codec = codec_config(options);
    UpdateRule rule = update_rule(options);
    move_momentum_into_codec(codec, rule);
    candidate.cost = probe->time_codec(codec, *o.num_servers);
    mine["candidates"].push_back(Json(nlohmann::json(candidate)));
  }
  const Json ranks = gather_json(group, mine);
  if (!group.is_root()) return std::nullopt;

  const Json& first = ranks.at(group.servers());
  if (findings.step_measured && first.at("batch") != pass_size(o))
    note(fmt::format("a whole step takes too long to repeat, so a batch of {} was timed and scaled",
                     first["batch"].dump()));
  const double measured = std::reduce(seconds.begin(), seconds.end());
  findings.device = first.at("device");
  findings.step_seconds = assumed.step_seconds.value_or(measured);
  findings.candidates = nlohmann::json(first.at("candidates")).get<std::vector<Candidate>>();
  for (Candidate& candidate : findings.candidates)
    add_compute(candidate.cost, seconds, findings.step_seconds / measured);
  return findings;
}

}  // namespace

TrainOptions explained_options(const TrainOptions& typed, const Assumptions& assumed) {
  if (typed.resume) refuse("explain starts no run, so it has none to --resume. Pass the run's flags instead");
  TrainOptions o = typed;
  if (!o.was_given("--kv-store")) o.kv_store = "dist_sync";
  if (!o.is_distributed() || o.is_asynchronous())
    refuse("explain predicts synchronous workers, not --kv-store {}. Use dist_sync or dist_allreduce",
           o.kv_store);
  if (o.num_workers > kMostWorkers)
    refuse("-n {} is past explain's limit of {} workers", *o.num_workers, kMostWorkers);
  if (o.kv_store == "dist_allreduce" && o.num_workers == 1)
    refuse("with -n 1, --kv-store dist_allreduce sends nothing. Raise -n");
  if (assumed.step_seconds == 0) refuse("--step-time must be above 0");
  // Without --gc-type, each codec's flags go to that codec.
  if (!o.was_given("--gc-type")) clear_codec_flags(o);
  resolve_flags(o);
  clear_codec_flags(o);
  candidates_of(o, typed);
  return o;
}

std::optional<Findings> explain(const TrainOptions& typed, const Assumptions& assumed, Transport& transport,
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
