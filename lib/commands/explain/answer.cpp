#include "lib/commands/explain/answer.h"

#include <fmt/core.h>

#include <cmath>

namespace trainctl {
namespace {

// In bytes a second.
constexpr double kSlowestLink = 125;
constexpr double kFastestLink = 1.25e12;

/// 0 if it gains less on any link, and infinite if it gains more on any.
double break_even(const StepCost& plain, const StepCost& compressed, Link link) {
  const auto gains = [&](double bytes_per_second) {
    link.bytes_per_second = bytes_per_second;
    return predict_step(plain, link) >= kWorthwhileSpeedup * predict_step(compressed, link);
  };
  if (gains(kFastestLink)) return HUGE_VAL;
  if (!gains(kSlowestLink)) return 0;
  double low = kSlowestLink;
  for (double high = kFastestLink; high > low * 1.001;) {
    const double middle = std::sqrt(low * high);
    (gains(middle) ? low : high) = middle;
  }
  return low;
}

std::vector<double> steps_on(const Link& link, const std::vector<Candidate>& candidates) {
  std::vector<double> steps;
  steps.reserve(candidates.size());
  for (const Candidate& candidate : candidates) steps.push_back(predict_step(candidate.cost, link));
  return steps;
}

Json times_of(const std::vector<double>& steps, size_t candidate, int64_t steps_per_epoch) {
  return {{"step_s", steps[candidate]},
          {"epoch_s", steps[candidate] * static_cast<double>(steps_per_epoch)},
          {"speedup", steps.front() / steps[candidate]}};
}

size_t recommended(const std::vector<Candidate>& candidates, const std::vector<double>& steps) {
  std::map<int, size_t> by_harshness;
  for (size_t i = 0; i < candidates.size(); ++i) {
    if (candidates[i].harshness) by_harshness[*candidates[i].harshness] = i;
  }
  if (by_harshness.empty()) return 0;
  std::vector<double> seconds;
  seconds.reserve(by_harshness.size());
  for (const auto& entry : by_harshness) seconds.push_back(steps[entry.second]);
  return by_harshness.at(static_cast<int>(gentlest_near_fastest(seconds)));
}

/// All-reduce first, since it is the baseline, and then the servers that were asked about, or else one
/// server. Each has the setting that --gc-type auto would choose there.
Json stores_on(const Findings& f, const Link& link) {
  const StepCost& asked = f.candidates.front().cost;
  Json stores = Json::array();
  for (const int servers : {0, std::max(1, asked.servers)}) {
    if (servers == 0 && asked.workers == 1) continue;  // A lone worker has nobody to reduce with.
    std::vector<Candidate> candidates = f.candidates;
    for (Candidate& candidate : candidates) candidate.cost.servers = servers;
    const std::vector<double> steps = steps_on(link, candidates);
    const size_t best = recommended(candidates, steps);
    const auto epoch_of = [&](size_t i) { return steps[i] * static_cast<double>(f.steps_per_epoch); };
    const std::string store = servers == 0 ? "dist_allreduce" : asked.servers > 0 ? f.store : "dist_sync";
    const double baseline =
        stores.empty() ? epoch_of(0) : stores.front().at("uncompressed_epoch_s").get<double>();
    stores.push_back(
        {{"kv_store", store},
         {"servers", servers},
         {"uncompressed_epoch_s", epoch_of(0)},
         {"name", candidates[best].name},
         {"flags", fmt::format("--kv-store {}{} {}", store, servers > 1 ? fmt::format(" -s {}", servers) : "",
                               candidates[best].flags)},
         {"epoch_s", epoch_of(best)},
         {"speedup", baseline / epoch_of(best)}});
  }
  return stores;
}

void add_advice(Json& prediction, const Findings& f, const Link& link) {
  if (!f.gives_advice) return;
  const Json stores = stores_on(f, link);
  std::vector<double> seconds;
  for (const Json& store : stores) seconds.push_back(store.at("epoch_s"));
  // A server needs a host or a process more, so it has to gain something.
  Json advice = stores.at(gentlest_near_fastest(seconds));
  advice["command"] =
      f.command.empty() ? Json() : Json(f.command + ' ' + advice.at("flags").get<std::string>());
  prediction["stores"] = stores;
  prediction["advice"] = advice;
}

Json predictions_on(const Findings& f, const Link& link) {
  const std::vector<Candidate>& candidates = f.candidates;
  Json json{{"bandwidth_bits_per_s", 8 * link.bytes_per_second}};
  const std::vector<double> steps = steps_on(link, candidates);
  for (size_t i = 0; i < candidates.size(); ++i)
    json["codecs"]
        .emplace_back(Json{{"name", candidates[i].name}})
        .update(times_of(steps, i, f.steps_per_epoch));
  json["recommended"] = candidates[recommended(candidates, steps)].flags;
  add_advice(json, f, link);
  return json;
}

}  // namespace

Json answer_of(const Findings& f) {
  const StepCost& plain = f.candidates.front().cost;
  Json answer{{"network", f.network},
              {"parameters", f.parameters},
              {"kv_store", f.store},
              {"workers", plain.workers},
              {"servers", plain.servers},
              {"global_batch_size", f.global_batch},
              {"steps_per_epoch", f.steps_per_epoch},
              {"device", f.device},
              {"step_s", f.step_seconds},
              {"step_measured", f.step_measured},
              {"bandwidth_bits_per_s", 8 * f.link.bytes_per_second},
              {"latency_s", f.link.latency},
              {"burst_bytes", std::llround(f.link.burst_bytes)},
              {"link_measured", f.link_measured}};
  if (f.sampled_classes > 0) {
    StepCost rows = plain;
    rows.buckets.resize(1);
    answer["sampled_classes"] = f.sampled_classes;
    answer["sampled_bytes_per_step"] = std::llround(rows.bytes());
  }
  const std::vector<double> steps = steps_on(f.link, f.candidates);
  for (size_t i = 0; i < f.candidates.size(); ++i) {
    const Candidate& candidate = f.candidates[i];
    Json& codec = answer["codecs"].emplace_back(Json{{"name", candidate.name},
                                                     {"flags", candidate.flags},
                                                     {"bytes_per_step", std::llround(candidate.cost.bytes())},
                                                     {"codec_s", candidate.cost.codec_seconds()}});
    if (f.gives_advice) codec["is_advisable"] = candidate.harshness.has_value();
    codec.update(times_of(steps, i, f.steps_per_epoch));
    const double limit = break_even(plain, candidate.cost, f.link);
    codec["break_even_bits_per_s"] = std::isinf(limit) ? Json() : Json(8 * limit);
  }
  answer["recommended"] = Json(answer["codecs"][recommended(f.candidates, steps)]);
  add_advice(answer, f, f.link);
  for (const double bandwidth : f.bandwidths)
    answer["links"].push_back(predictions_on(f, {bandwidth, f.link.latency}));
  return answer;
}

}  // namespace trainctl
