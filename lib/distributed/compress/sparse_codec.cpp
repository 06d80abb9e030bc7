#include "lib/distributed/compress/sparse_codec.h"

#include <bit>
#include <cmath>
#include <utility>

#include "lib/base/core/error.h"
#include "lib/distributed/compress/codec_parts.h"
#include "lib/distributed/compress/entries.h"
#include "lib/distributed/compress/placement.h"

namespace trainctl {
namespace {

constexpr double kFirstWarmupRatio = 0.25;

/// The share of entries that is sent in an epoch, counted from 1.
double sparse_ratio(const CodecConfig& config, int64_t epoch) {
  if (epoch > config.warmup_epochs || config.ratio >= kFirstWarmupRatio) return config.ratio;
  return kFirstWarmupRatio *
         std::pow(config.ratio / kFirstWarmupRatio, static_cast<double>(epoch - 1) / config.warmup_epochs);
}

/// With entries as they lie in memory.
RoundSize sparse_round(const CodecConfig& config, const Bucket& bucket, double ratio) {
  const int64_t sent =
      std::clamp<int64_t>(std::llround(ratio * static_cast<double>(bucket.count)), 1, bucket.count);
  return {sent * sizeof(SparseEntry), std::min(sent * config.workers, bucket.count) * sizeof(SparseEntry), 0};
}

View first_bytes(const View& view, size_t bytes) {
  return bytes == 0 ? View{} : View::bytes(view.space, view.offset, bytes);
}

class SparseCodec final : public Codec {
 public:
  SparseCodec(const CodecConfig& config, Memory& memory, const std::vector<Bucket>& buckets, Peers* peers)
      : config_(config), memory_(memory), peers_(peers) {
    Placement placement;
    for (const Bucket& bucket : buckets) {
      const RoundSize most = sparse_round(config, bucket, sparse_ratio(config, 1));
      const auto wire = [&](size_t bytes) {
        return placement.wire(static_cast<int64_t>(bytes / sizeof(float)));
      };
      const View gradients = bucket.in(Space::gradients);
      sparse_.push_back({bucket,
                         {gradients, placement.state(bucket.count),
                          placement.state(config.momentum_first > 0 ? bucket.count : 0),
                          wire(most.pushed_codes), config.momentum_first},
                         {placement.wire(1), wire(most.pulled_codes), gradients},
                         CodecTimers(memory.device())});
      if (peers != nullptr) placement.inbox(config.workers, sparse_.back().select.entries.shape.c);
    }
    placement.allocate(memory);
  }

  void begin_step(int step) override {
    const double ratio = sparse_ratio(config_, config_.epoch_of(step));
    if (ratio == ratio_) return;
    ratio_ = ratio;
    for (SparseBucket& sparse : sparse_) {
      const RoundSize size = sparse_round(config_, sparse.bucket, ratio);
      sparse.select.entries = first_bytes(sparse.select.entries, size.pushed_codes);
      sparse.scatter.entries = first_bytes(sparse.scatter.entries, size.pulled_codes);
      sparse.encode = Executable({sparse.select}, memory_);
      if (peers_ != nullptr) {
        // The size of a part of the entries is known only on the device, so each gets them all.
        Placement allocated;
        const View entries = sparse.route.emplace(*peers_).push_whole(sparse.select.entries, allocated);
        sparse.decode = Executable({op::AddEntries{entries, sparse.scatter.gradients}}, memory_);
        continue;
      }
      sparse.decode = Executable({sparse.scatter}, memory_);
      sparse.readback = memory_.make_readback(sparse.select.entries);
    }
  }

  void start(int bucket) override {
    const SparseBucket& sparse = sparse_[bucket];
    sparse.timers.encode->start();
    sparse.encode.launch();
    sparse.readback->start();
    sparse.timers.encode->stop();
  }

  Payload payload(int bucket) override {
    SparseBucket& sparse = sparse_[bucket];
    sparse.packed = pack_entries(values_of<SparseEntry>(sparse.readback->wait()), sparse.range());
    return {sparse.packed, {}};
  }

  bool accept(int bucket, const PayloadSum& sum) override {
    const SparseBucket& sparse = sparse_[bucket];
    sparse.timers.decode->start();
    const std::vector<SparseEntry> entries = unpack_entries(sum.counts, sparse.range());
    if (bytes_of(entries).size() > sparse.scatter.entries.extent())
      fail("a sum of {} entries is more than all workers sent", entries.size());
    memory_.upload(sparse.scatter.count, bytes_of_value(static_cast<uint32_t>(entries.size())));
    memory_.upload(first_bytes(sparse.scatter.entries, bytes_of(entries).size()), bytes_of(entries));
    sparse.decode.launch();
    sparse.timers.decode->stop();
    return true;
  }

  void reduce(int bucket) override {
    const SparseBucket& sparse = sparse_[bucket];
    launch_timed(sparse.encode, *sparse.timers.encode);
    sparse.route->launch();
    launch_timed(sparse.decode, *sparse.timers.decode);
  }

  Feedback feedback(int bucket) const override {
    return {sparse_[bucket].select.residuals, sparse_[bucket].select.velocity};
  }
  double take_seconds() override { return take_seconds_of(sparse_); }

 private:
  struct SparseBucket {
    Bucket bucket;
    op::SelectLargest select;
    op::Scatter scatter;
    CodecTimers timers;
    Executable encode, decode;
    std::unique_ptr<Readback> readback;
    std::optional<Route> route;
    Bytes packed;

    Cut range() const { return {0, static_cast<size_t>(bucket.count)}; }
  };

  CodecConfig config_;
  const Memory& memory_;
  Peers* peers_;
  std::vector<SparseBucket> sparse_;
  double ratio_ = 0;
};

/// Each adder has a range of a bucket's indices.
class SparseSummation final : public Summation {
 public:
  SparseSummation(const CodecConfig& config, const std::vector<Bucket>& buckets, Share share)
      : share_(share) {
    for (const Bucket& bucket : buckets) {
      counts_.push_back(bucket.count);
      // Of several adders, one may get any part of a worker's entries.
      due_.emplace_back(share.adders > 1 ? 0 : sparse_round(config, bucket, config.ratio).pushed_codes,
                        sparse_round(config, bucket, sparse_ratio(config, 1)).pushed_codes);
    }
  }

  Payload part(int bucket, const Payload& payload, int adder) const override {
    return {entries_within(payload.codes, entry_range(counts_[bucket], adder, share_.adders)), {}};
  }

  std::optional<size_t> sum_bytes(int /*bucket*/, const Payload& /*part*/) const override {
    return std::nullopt;
  }

  size_t rounds(int /*bucket*/) const override { return 1; }

  PayloadSum add(int bucket, size_t /*round*/, const std::vector<Payload>& parts) override {
    const Cut range = entry_range(counts_[bucket], share_.index, share_.adders);
    sums_.resize(std::max(sums_.size(), range.count));
    std::vector<uint64_t> present(ceil_div<size_t>(range.count, 64));
    for (const Payload& part : parts) {
      const std::vector<SparseEntry> entries = unpack_entries(part.codes, range);
      const size_t bytes = bytes_of(entries).size();
      if (const auto [least, most] = due_[bucket]; !part.floats.empty() || bytes < least || bytes > most) {
        fail(
            "worker {} pushed {} bytes of entries and {} of floats for bucket {}, where {} to {} of entries "
            "were due",
            &part - parts.data(), bytes, part.floats.size(), bucket, least, most);
      }
      for (const SparseEntry& entry : entries) {
        const size_t at = entry.index - range.first;
        sums_[at] += entry.value;
        present[at / 64] |= uint64_t{1} << at % 64;
      }
    }
    std::vector<SparseEntry> all;
    for (size_t word = 0; word < present.size(); ++word) {
      for (uint64_t bits = present[word]; bits != 0; bits &= bits - 1) {
        const size_t at = word * 64 + std::countr_zero(bits);
        all.push_back({static_cast<uint32_t>(range.first + at), std::exchange(sums_[at], 0.0F)});
      }
    }
    return {pack_entries(all, range), {}};
  }

 private:
  Share share_;
  std::vector<int64_t> counts_;
  std::vector<std::pair<size_t, size_t>> due_;
  std::vector<float> sums_;  // Zero between calls.
};

std::vector<RoundSize> sparse_rounds(const CodecConfig& config, const Bucket& bucket) {
  return {sparse_round(config, bucket, config.ratio)};
}

std::unique_ptr<Summation> make_sparse_summation(const CodecConfig& config,
                                                 const std::vector<Bucket>& buckets, Share share) {
  return std::make_unique<SparseSummation>(config, buckets, share);
}

}  // namespace

const CodecType kSparseCodec{.make_codec = construct<SparseCodec>,
                             .rounds = sparse_rounds,
                             .make_summation = make_sparse_summation,
                             .takes_momentum = [](const CodecConfig&) { return true; },
                             .sizes_vary = true};

}  // namespace trainctl
