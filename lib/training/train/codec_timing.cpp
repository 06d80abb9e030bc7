#include "lib/training/train/codec_timing.h"

#include <cmath>

#include "lib/base/core/stopwatch.h"

namespace trainctl {
namespace {

/// Adding is timed for at most this many workers, or this many elements of all workers, and scaled.
constexpr int kMostTimedWorkers = 64;
constexpr int64_t kMostTimedElements = 100'000'000;
constexpr int kCodecRepeats = 7;
constexpr double kSecondsForACodec = 1;

void keep_least(double& least, double seconds) { least = std::min(least, seconds); }

/// Gives the cost the mean length of the run's rounds, and the share of them that overlap later steps.
void add_local_steps(StepCost& cost, const LocalSteps& steps) {
  constexpr int64_t kMostRoundsRead = 100'000;
  const int64_t rounds = steps.round_at(steps.run_steps).number;
  cost.local_steps = static_cast<double>(steps.run_steps) / static_cast<double>(rounds);
  const int64_t read = std::min(rounds, kMostRoundsRead);
  int64_t overlapped = 0;
  for (int64_t number = 1; number <= read; ++number) {
    const Round round = steps.round_numbered(number);
    overlapped += steps.merge_step(round) > round.last ? 1 : 0;
  }
  cost.delay = steps.delay;
  cost.overlapped_share = static_cast<double>(overlapped) / static_cast<double>(read);
}

}  // namespace

std::vector<RoundCost> bytes_of_rounds(const CodecConfig& codec, const Bucket& bucket) {
  std::vector<RoundCost> rounds;
  for (const RoundSize& size : round_sizes(codec, bucket)) {
    if (size.is_optional) continue;
    rounds.push_back({static_cast<double>(size.pushed_codes + size.floats),
                      static_cast<double>(size.pulled_codes + size.floats), HUGE_VAL, HUGE_VAL});
  }
  if (codec.kind == CodecKind::sparse && !bucket.is_sampled()) {
    // The union of entries that workers pick independently. Real ones overlap a little more.
    const double all = static_cast<double>(bucket.count) * sizeof(SparseEntry);
    rounds[0].pull_bytes = all * (1 - std::pow(1 - rounds[0].push_bytes / all, codec.workers));
  }
  return rounds;
}

StepCost time_codec(const CodecConfig& codec, int servers, const Memory& source,
                    const std::vector<Bucket>& buckets) {
  StepCost cost{.workers = codec.workers, .servers = servers, .sizes_vary = type_of(codec).sizes_vary};
  if (codec.rounds.are_taken()) add_local_steps(cost, codec.rounds);
  for (const Bucket& bucket : buckets)
    cost.buckets.push_back({.encode_seconds = HUGE_VAL, .rounds = bytes_of_rounds(codec, bucket)});

  CodecConfig timed = codec;
  const int64_t affordable = 1 + kMostTimedElements / (buckets.back().first + buckets.back().count);
  timed.workers = static_cast<int>(std::min<int64_t>({codec.workers, kMostTimedWorkers, affordable}));
  timed.warmup_epochs = 0;
  Memory memory(source.device());
  memory.allocate(Space::gradients, source.size(Space::gradients));
  const auto coder = make_codec(timed, memory, buckets);
  const auto summation = make_summation(timed, buckets, {});
  coder->begin_step(1);  // A first step may have a round of its own, so it is left out.
  const Stopwatch spent;
  // The least of several, since only the first steps have cold caches and other ranks' interruptions.
  for (int step = 1; step <= kCodecRepeats && (step <= 2 || spent.seconds() < kSecondsForACodec); ++step) {
    memory.copy(memory.whole(Space::gradients), source, source.whole(Space::gradients));
    coder->begin_step(step + 1);
    for (int bucket = 0; bucket < std::ssize(buckets); ++bucket) {
      coder->start(bucket);
      size_t index = 0;
      for (RoundCost& round : cost.buckets[bucket].rounds) {
        const std::vector payloads(timed.workers, coder->payload(bucket));
        if (index == 0) keep_least(cost.buckets[bucket].encode_seconds, coder->take_seconds());
        if (cost.sizes_vary && step == 1 && !buckets[bucket].is_sampled()) {
          round.pull_bytes *= static_cast<double>(payloads.front().codes.size()) / round.push_bytes;
          round.push_bytes = static_cast<double>(payloads.front().codes.size());
        }
        const Stopwatch adding;
        const PayloadSum sum = summation->add(bucket, index++, payloads);
        keep_least(round.add_seconds, adding.seconds() * codec.workers / timed.workers);
        coder->accept(bucket, sum);
        keep_least(round.accept_seconds, coder->take_seconds());
      }
    }
  }
  return cost;
}

}  // namespace trainctl
