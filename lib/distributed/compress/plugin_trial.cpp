#include "lib/distributed/compress/plugin_trial.h"

#include "lib/base/core/error.h"
#include "lib/base/core/random.h"

namespace trainctl {
namespace {

constexpr int kStepsBeforeTheSave = 2;
/// The trial takes the first buckets, up to the one that brings it to this size.
constexpr int64_t kTriedElements = 1 << 20;

/// As worker 0, alone. Returns the payload, and then what it was decoded and combined to.
Bytes take_trial_step(PluginProcess& process, const Bucket& bucket, PluginStep step) {
  std::vector<float> values(bucket.count);
  Random random(step.step);
  for (float& value : values) value = random.uniform(-1, 1);
  step.seeds.resize(1);
  Bytes all = process.encode(bucket, bytes_of(values), step);
  const PluginProcess::Decoded decoded = process.decode(bucket, {all}, step);
  append(all, decoded.own);
  append(all, decoded.sum);
  return all;
}

}  // namespace

void check_resumes(const CodecConfig& config, const std::vector<Bucket>& buckets) {
  std::vector<Bucket> tried;
  for (const Bucket& bucket : buckets) {
    if (bucket.first - buckets.front().first < kTriedElements) tried.push_back(bucket);
  }
  const Bucket bucket = joined(tried);
  const bool leaves_tensors_out = tried.size() < buckets.size();
  const auto step_of = [&](int step) {
    return PluginStep::of(config, step, 0, bucket.slices.size(), joined(buckets).slices.size());
  };
  PluginProcess unbroken(config.plugin);
  unbroken.open(bucket, std::nullopt, leaves_tensors_out);
  for (int step = 1; step <= kStepsBeforeTheSave; ++step) take_trial_step(unbroken, bucket, step_of(step));
  PluginProcess resumed(config.plugin);
  resumed.open(bucket, std::nullopt, leaves_tensors_out);
  try {
    if (const Bytes state = unbroken.save(); !state.empty()) resumed.restore(state);
  } catch (const Error& error) {
    throw Error(kExitUsage, error.what());
  }
  const PluginStep next = step_of(kStepsBeforeTheSave + 1);
  if (take_trial_step(unbroken, bucket, next) == take_trial_step(resumed, bucket, next)) return;
  refuse(
      "the plugin {} takes another step after a save and a resume than without them, so it keeps state "
      "that no save holds. Keep all state in attributes of a class Codec, and draw random numbers from "
      "the seed that it is given",
      config.plugin.path);
}

}  // namespace trainctl
