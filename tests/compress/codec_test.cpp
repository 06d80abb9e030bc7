#include <gmock/gmock.h>

#include <cmath>
#include <numeric>

#include "lib/base/core/random.h"
#include "lib/distributed/compress/codec.h"
#include "lib/distributed/compress/entries.h"
#include "lib/distributed/compress/low_rank_codec.h"
#include "tests/support/backends.h"
#include "tests/support/state.h"

namespace trainctl::testing {
namespace {

std::vector<CodecConfig> every_codec() {
  std::vector<CodecConfig> all{{.kind = CodecKind::low_rank, .rank = 2},
                               {.kind = CodecKind::sparse, .ratio = 0.03},
                               {.kind = CodecKind::float16},
                               {.kind = CodecKind::bfloat16},
                               {.kind = CodecKind::int8}};
  for (const CodecKind kind : {CodecKind::one_bit, CodecKind::two_bit}) {
    for (const Pull pull : {Pull::compact, Pull::requantize}) {
      all.push_back({kind, std::nullopt, pull});
      all.push_back({kind, 0.5F, pull});
    }
  }
  return all;
}

/// One worker and its server.
class RoundTrip {
 public:
  RoundTrip(const std::string& device, const CodecConfig& config, const Bucket& bucket)
      : device_(make_device(device)), memory_(*device_), summation(make_summation(config, {bucket}, {})) {
    memory_.allocate(Space::gradients, bucket.count * sizeof(float));
    codec = make_codec(config, memory_, {bucket});
  }

  std::vector<float> operator()(const std::vector<float>& gradient) {
    memory_.upload(memory_.whole(Space::gradients), bytes_of(gradient));
    codec->begin_step(++step_);
    summation->enter_step(step_);
    codec->start(0);
    for (size_t round = 0; !codec->accept(0, summation->add(0, round, {codec->payload(0)}));) ++round;
    codec->end_step();
    return memory_.download<float>(memory_.whole(Space::gradients));
  }

 private:
  std::unique_ptr<Device> device_;
  Memory memory_;
  int step_ = 0;

 public:
  std::unique_ptr<Summation> summation;
  std::unique_ptr<Codec> codec;
};

Bucket random_bucket(Random& random) {
  Bucket bucket;
  for (int64_t tensors = 1 + random.below(4); tensors > 0; --tensors) {
    const auto rows = static_cast<int>(random.below(2) == 0 ? 1 : 1 + random.below(40));
    bucket.slices.push_back({bucket.count, rows * (1 + random.below(300)), true, rows});
    bucket.count += round_up<int64_t>(bucket.slices.back().count, Bucket::kRowElements);
  }
  return bucket;
}

class Codecs : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override { SKIP_WITHOUT(GetParam()); }
};

TEST_P(Codecs, WhatWasSentPlusTheResidualsIsWhatCameIn) {
  Random random(17);
  for (int round = 0; round < 6; ++round) {
    for (const CodecConfig& config : every_codec()) {
      const Bucket bucket = random_bucket(random);
      RoundTrip trip(GetParam(), config, bucket);
      std::vector<double> owed(bucket.count);
      for (int step = 0; step < 5; ++step) {
        std::vector<float> gradient(bucket.count);
        for (const op::Slice& slice : bucket.slices)
          std::generate_n(gradient.begin() + slice.offset, slice.count, [&] { return random.normal(); });
        const std::vector<float> sent = trip(gradient);
        for (size_t i = 0; i < owed.size(); ++i) owed[i] += double{gradient[i]} - sent[i];
      }
      std::vector<float> kept = saved_buffer(*trip.summation, "pull_residual");
      kept.resize(owed.size());
      const std::vector<float> own = saved_buffer(*trip.codec, "residual");
      for (size_t i = 0; i < owed.size(); ++i)
        ASSERT_NEAR(own[i] + kept[i], owed[i], 1e-5)
            << "codec " << static_cast<int>(config.kind) << ", element " << i;
    }
  }
}

TEST_P(Codecs, ANonFiniteGradientDoesNotVanish) {
  for (const CodecConfig& config : every_codec()) {
    for (const float bad : {NAN, INFINITY}) {
      RoundTrip trip(GetParam(), config, {0, 1600, {{0, 1600, true, 40}}});
      std::vector<float> gradient(1600, 1);
      trip(gradient);
      gradient[777] = bad;
      EXPECT_FALSE(std::isfinite(trip(gradient)[777])) << "codec " << static_cast<int>(config.kind);
    }
  }
}

TEST_P(Codecs, PowerSgdSendsALowRankGradientWholeEvenAfterAZeroOne) {
  RoundTrip trip(GetParam(), {.kind = CodecKind::low_rank, .rank = 3}, {0, 1600, {{0, 1600, true, 40}}});
  std::vector<float> gradient(1600);
  EXPECT_EQ(trip(gradient), gradient);
  for (int row = 0; row < 40; ++row) {
    for (int column = 0; column < 40; ++column)
      gradient[row * 40 + column] = static_cast<float>(std::sin(row + 2 * column));  // Of rank 2.
  }
  EXPECT_THAT(trip(gradient), ::testing::Pointwise(::testing::FloatNear(1e-5F), gradient));
}

TEST_P(Codecs, EightBitIsRightOnAverageWithoutFeedback) {
  RoundTrip trip(GetParam(), {.kind = CodecKind::int8, .feedback = 0}, {0, 256, {{0, 256}}});
  std::vector<float> gradient(256, 0.3F);
  gradient[0] = 127;
  double total = 0;
  for (int step = 0; step < 40; ++step) {
    const std::vector<float> sum = trip(gradient);
    total += std::accumulate(sum.begin() + 1, sum.end(), 0.0);
  }
  EXPECT_NEAR(total / 40 / 255, 0.3, 0.02);  // Four deviations.
}

INSTANTIATE_TEST_SUITE_P(On, Codecs, ::testing::Values("reference", "cpu", "gpu"),
                         [](const auto& p) { return p.param; });

TEST(Gaps, SurviveBeingCutAmongAnyAddersAndTakeAtMostTwoBytes) {
  Random random(4);
  for (int round = 0; round < 40; ++round) {
    const int64_t elements = 16 * (1 + random.below(5000));
    std::vector<SparseEntry> entries;
    for (int64_t i = random.below(3); i < elements; i += 1 + random.below(1 << round % 17))
      entries.push_back({static_cast<uint32_t>(i), random.normal()});
    const Bytes whole = pack_entries(entries, entry_range(elements, 0, 1));
    EXPECT_LE(whole.size(), 6 * entries.size() + 3 * (elements / 16384 + 1));
    Bytes found;
    for (int adders = 1 + round % 7, adder = 0; adder < adders; ++adder) {
      const Cut range = entry_range(elements, adder, adders);
      append(found, bytes_of(unpack_entries(entries_within(whole, range), range)));
    }
    EXPECT_TRUE(found == copy_of(bytes_of(entries)));
  }
}

TEST(AutomaticLevels, LeaveTensorsOfUpTo1024ElementsAsFloats) {
  const auto sizes = [](int64_t count) {
    return round_sizes({CodecKind::one_bit}, {0, 1040, {{0, count}}}).back();
  };
  EXPECT_EQ(sizes(1024).floats, 1024 * sizeof(float));
  EXPECT_EQ(round_sizes({.kind = CodecKind::one_bit, .whole = 9}, {0, 16, {{0, 10}}}).back().floats,
            sizeof(float));
  EXPECT_EQ(sizes(1025).floats, sizeof(float));
}

TEST(Requantize, ThePullIsAsSmallAsThePushWithAnyNumberOfWorkers) {
  const Bucket bucket{0, 40960, {{0, 40960}}};
  const RoundSize exact = round_sizes({CodecKind::one_bit, std::nullopt, Pull::compact, 1000}, bucket).back();
  const RoundSize small =
      round_sizes({CodecKind::one_bit, std::nullopt, Pull::requantize, 1000}, bucket).back();
  EXPECT_EQ(exact.pulled_codes, 10 * 40960 / 8);
  EXPECT_EQ(small.pulled_codes, 40960 / 8 + 20 * sizeof(float));
  EXPECT_EQ(small.pushed_codes, small.pulled_codes);
}

}  // namespace
}  // namespace trainctl::testing
