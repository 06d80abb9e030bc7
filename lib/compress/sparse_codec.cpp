#include "lib/compress/sparse_codec.h"

#include <bit>
#include <cmath>
#include <utility>

#include "lib/compress/codec_parts.h"
#include "lib/compress/placement.h"
#include "lib/core/error.h"

namespace trainctl {
namespace {

constexpr double kFirstWarmupRatio = 0.25;

size_t count_entries(ByteSpan entries) { return entries.size() / sizeof(SparseEntry); }
SparseEntry entry_at(ByteSpan entries, size_t i) {
  return load<SparseEntry>(entries, i * sizeof(SparseEntry));
}

/// Indices come from another rank, and say where to write.
void check_entries(ByteSpan entries, int64_t first, int64_t end) {
  if (entries.size() % sizeof(SparseEntry) != 0)
    fail("a message of {} bytes ends inside an entry", entries.size());
  for (size_t i = 0; i < count_entries(entries); ++i) {
    const int64_t index = entry_at(entries, i).index;
    if (index < first || index >= end)
      fail("a message has an entry for element {}, where one from {} to {} was due", index, first, end - 1);
    first = index + 1;
  }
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
      const RoundSize most = sparse_round(bucket, sparse_ratio(config, 1), config.workers);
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
    const double ratio = sparse_ratio(config_, (step - 1) / config_.steps_per_epoch + 1);
    if (ratio == ratio_) return;
    ratio_ = ratio;
    for (SparseBucket& sparse : sparse_) {
      const RoundSize size = sparse_round(sparse.bucket, ratio, config_.workers);
      sparse.select.entries = first_bytes(sparse.select.entries, size.pushed_codes);
      sparse.scatter.entries = first_bytes(sparse.scatter.entries, size.pulled_codes);
      sparse.encode = Executable({sparse.select}, memory_);
      if (peers_ != nullptr) {
        // The size of a part of the entries is known only on the device, so each gets them all.
        Placement allocated;
        const View entries = sparse.route.emplace(*peers_).push_whole(sparse.select.entries, allocated);
        sparse.decode = Executable({op::AddEntries{entries, sparse.select.gradients}}, memory_);
        continue;
      }
      sparse.decode = Executable({sparse.scatter}, memory_);
      sparse.entries = memory_.make_readback(sparse.select.entries);
    }
  }

  void start(int bucket) override {
    const SparseBucket& sparse = sparse_[bucket];
    sparse.timers.encode->start();
    sparse.encode.launch();
    sparse.entries->start();
    sparse.timers.encode->stop();
  }

  Payload payload(int bucket) override { return {sparse_[bucket].entries->wait(), {}}; }

  bool accept(int bucket, const PayloadSum& sum) override {
    const SparseBucket& sparse = sparse_[bucket];
    sparse.timers.decode->start();
    check_entries(sum.counts, 0, sparse.bucket.count);
    if (sum.counts.size() > sparse.scatter.entries.extent())
      fail("a sum of {} entries is more than all workers sent", count_entries(sum.counts));
    memory_.upload(sparse.scatter.count, bytes_of_value(static_cast<uint32_t>(count_entries(sum.counts))));
    memory_.upload(first_bytes(sparse.scatter.entries, sum.counts.size()), sum.counts);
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

  double take_seconds() override { return take_seconds_of(sparse_); }

  void declare(State& state) override { declare_feedback(state, memory_, sparse_, &SparseBucket::select); }

 private:
  struct SparseBucket {
    Bucket bucket;
    op::SelectLargest select;
    op::Scatter scatter;
    CodecTimers timers;
    Executable encode, decode;
    std::unique_ptr<Readback> entries;
    std::optional<Route> route;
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
      due_.emplace_back(share.adders > 1 ? 0 : sparse_round(bucket, config.ratio, 1).pushed_codes,
                        sparse_round(bucket, sparse_ratio(config, 1), 1).pushed_codes);
    }
  }

  Payload part(int bucket, const Payload& payload, int adder) const override {
    const auto bytes_below = [&](int64_t index) {
      size_t low = 0;
      for (size_t high = count_entries(payload.codes); low < high;) {
        const size_t middle = (low + high) / 2;
        if (entry_at(payload.codes, middle).index < index) {
          low = middle + 1;
        } else {
          high = middle;
        }
      }
      return low * sizeof(SparseEntry);
    };
    return {payload.codes.first(bytes_below(boundary(bucket, adder + 1)))
                .subspan(bytes_below(boundary(bucket, adder))),
            {}};
  }

  std::optional<size_t> sum_bytes(const Payload& /*part*/) const override { return std::nullopt; }

  size_t rounds(int /*bucket*/) const override { return 1; }

  PayloadSum add(int bucket, size_t /*round*/, const std::vector<Payload>& parts) override {
    const int64_t first = boundary(bucket, share_.index);
    const int64_t end = boundary(bucket, share_.index + 1);
    sums_.resize(std::max<size_t>(sums_.size(), end - first));
    std::vector<uint64_t> present(ceil_div<int64_t>(end - first, 64));
    for (const Payload& part : parts) {
      if (const auto [least, most] = due_[bucket];
          !part.floats.empty() || part.codes.size() < least || part.codes.size() > most) {
        fail(
            "worker {} pushed {} bytes of entries and {} of floats for bucket {}, where {} to {} of entries "
            "were due",
            &part - parts.data(), part.codes.size(), part.floats.size(), bucket, least, most);
      }
      check_entries(part.codes, first, end);
      for (size_t i = 0; i < count_entries(part.codes); ++i) {
        const SparseEntry entry = entry_at(part.codes, i);
        sums_[entry.index - first] += entry.value;
        present[(entry.index - first) / 64] |= uint64_t{1} << (entry.index - first) % 64;
      }
    }
    std::vector<SparseEntry> all;
    for (size_t word = 0; word < present.size(); ++word) {
      for (uint64_t bits = present[word]; bits != 0; bits &= bits - 1) {
        const size_t at = word * 64 + std::countr_zero(bits);
        all.push_back({static_cast<uint32_t>(first + at), std::exchange(sums_[at], 0.0F)});
      }
    }
    return {copy_of(bytes_of(all)), {}};
  }

 private:
  int64_t boundary(int bucket, int adder) const { return counts_[bucket] * adder / share_.adders; }

  Share share_;
  std::vector<int64_t> counts_;
  std::vector<std::pair<size_t, size_t>> due_;
  std::vector<float> sums_;  // Zero between calls.
};

std::vector<RoundSize> sparse_rounds(const CodecConfig& config, const Bucket& bucket) {
  return {sparse_round(bucket, config.ratio, config.workers)};
}

std::unique_ptr<Summation> make_sparse_summation(const CodecConfig& config,
                                                 const std::vector<Bucket>& buckets, Share share) {
  return std::make_unique<SparseSummation>(config, buckets, share);
}

}  // namespace

double sparse_ratio(const CodecConfig& config, int64_t epoch) {
  if (epoch > config.warmup_epochs || config.ratio >= kFirstWarmupRatio) return config.ratio;
  return kFirstWarmupRatio *
         std::pow(config.ratio / kFirstWarmupRatio, static_cast<double>(epoch - 1) / config.warmup_epochs);
}

RoundSize sparse_round(const Bucket& bucket, double ratio, int workers) {
  const int64_t sent =
      std::clamp<int64_t>(std::llround(ratio * static_cast<double>(bucket.count)), 1, bucket.count);
  return {sent * sizeof(SparseEntry), std::min(sent * workers, bucket.count) * sizeof(SparseEntry), 0};
}

const CodecType kSparseCodec{construct<SparseCodec>, sparse_rounds, make_sparse_summation,
                             [](const CodecConfig&) { return true; }};

}  // namespace trainctl
