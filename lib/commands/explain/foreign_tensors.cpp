#include "lib/commands/explain/foreign_tensors.h"

#include "lib/base/core/random.h"
#include "lib/base/text/units.h"
#include "lib/engine/plan/passes.h"
#include "lib/training/checkpoint/safetensors.h"
#include "lib/training/train/codec_timing.h"

namespace trainctl {
namespace {

constexpr double kForwardShare = 1.0 / 3;
constexpr int64_t kTimedElements = 4 << 20;
/// Views count their elements in 32 bits, and a payload its bytes.
constexpr int64_t kMostBucketElements = 1 << 30;

bool is_running_statistic(const std::string& name) {
  return name.ends_with("running_mean") || name.ends_with("running_var");
}

void add_tensor(Bucket& bucket, const std::string& name, const std::vector<int64_t>& dims, int64_t count) {
  bucket.slices.push_back({bucket.count, count, false, dims.size() > 1 ? static_cast<int>(dims.front()) : 1});
  bucket.tensors.push_back({name, dims});
  bucket.count += round_up(count, ParameterTable::kAlignment);
}

/// Whole buckets up to kTimedElements, or where the first bucket is larger, a made-up one of 1024 x 1024.
std::vector<Bucket> sample_of(const std::vector<Bucket>& buckets) {
  std::vector<Bucket> sample;
  for (const Bucket& bucket : buckets) {
    if (bucket.first + bucket.count <= kTimedElements) sample.push_back(bucket);
  }
  constexpr int64_t kSide = 1024;
  if (sample.empty()) add_tensor(sample.emplace_back(), "weight", {kSide, kSide}, kSide * kSide);
  return sample;
}

/// A bucket that was not timed, from the largest that was.
BucketCost scaled_cost(const BucketCost& timed, const Bucket& sample, const Bucket& bucket,
                       const CodecConfig& codec) {
  const double scale = static_cast<double>(bucket.count) / static_cast<double>(sample.count);
  const std::vector<RoundCost> sample_sizes = bytes_of_rounds(codec, sample);
  BucketCost cost{.encode_seconds = scale * timed.encode_seconds, .rounds = bytes_of_rounds(codec, bucket)};
  for (size_t i = 0; i < cost.rounds.size(); ++i) {
    const size_t like = std::min(i, timed.rounds.size() - 1);
    RoundCost& round = cost.rounds[i];
    round.add_seconds = scale * timed.rounds[like].add_seconds;
    round.accept_seconds = scale * timed.rounds[like].accept_seconds;
    if (!type_of(codec).sizes_vary) continue;
    round.push_bytes *= timed.rounds[like].push_bytes / sample_sizes[like].push_bytes;
    round.pull_bytes *= timed.rounds[like].pull_bytes / sample_sizes[like].pull_bytes;
  }
  return cost;
}

}  // namespace

std::vector<Bucket> buckets_of_file(const fs::path& file) {
  std::vector<std::tuple<std::string, std::vector<int64_t>, int64_t>> trained;
  int64_t elements = 0;
  for (const auto& [name, tensor] : read_safetensors_shapes(file).tensors) {
    double count = 1;
    for (const int64_t extent : tensor.dims) count *= static_cast<double>(extent);
    if (!tensor.is_floating() || is_running_statistic(name) || count == 0) continue;
    if (count > kMostBucketElements)
      refuse("--tensors {}: {} has more than {} elements, which is the limit. Split it", file.string(), name,
             with_commas(kMostBucketElements));
    elements += std::get<2>(trained.emplace_back(name, tensor.dims, static_cast<int64_t>(count)));
  }
  if (trained.empty())
    refuse("--tensors {} holds no floating-point tensor. Save the model's parameters in it", file.string());
  std::vector<Bucket> buckets(1);
  for (const auto& [name, dims, count] : trained) {
    if (buckets.back().count >= wanted_bucket_size(elements))
      buckets.push_back({buckets.back().first + buckets.back().count});
    add_tensor(buckets.back(), name, dims, count);
  }
  return buckets;
}

StepCosts estimate_step_costs(Device& device, const std::vector<Bucket>& buckets, int servers,
                              const CostRequest& request) {
  const std::vector<Bucket> sample = sample_of(buckets);
  std::vector<float> values(sample.back().first + sample.back().count);
  Random random(0);
  for (float& value : values) value = random.uniform(-1, 1);
  Memory gradient(device);
  gradient.allocate(Space::gradients, bytes_of(values).size());
  gradient.upload(gradient.whole(Space::gradients), bytes_of(values));

  const auto largest = std::ranges::max_element(sample, {}, &Bucket::count);
  const auto elements = static_cast<double>(buckets.back().first + buckets.back().count);
  StepCosts costs{.device = device.info().name, .step_seconds = request.step_seconds.value()};
  for (const CompressionConfig& candidate : request.candidates) {
    StepCost& cost = costs.of_candidates.emplace_back(time_codec(candidate.codec, servers, gradient, sample));
    const BucketCost timed = cost.buckets.at(largest - sample.begin());
    cost.buckets.clear();
    for (const Bucket& bucket : buckets) {
      cost.buckets.emplace_back(scaled_cost(timed, *largest, bucket, candidate.codec)).compute_seconds =
          (1 - kForwardShare) * costs.step_seconds * static_cast<double>(bucket.count) / elements;
    }
    cost.buckets.front().compute_seconds += kForwardShare * costs.step_seconds;
  }
  return costs;
}

}  // namespace trainctl
