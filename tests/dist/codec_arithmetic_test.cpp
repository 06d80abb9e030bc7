#include <gmock/gmock.h>

#include <cmath>
#include <thread>

#include "lib/core/random.h"
#include "lib/dist/host.h"
#include "lib/dist/mpi_transport.h"
#include "lib/dist/server.h"
#include "lib/dist/store.h"
#include "tests/support/backends.h"

// Known gradients go through the real codecs, transport and server. The weights that come out are compared
// with the formulas of docs/compression.md, written out again here.
namespace trainctl::testing {
namespace {

constexpr int kWorkers = 3;
constexpr int kSteps = 4;
constexpr int kFlatSize = 2400;
constexpr UpdateRule kRule{OptimizerKind::sgd, 0.5F, 0.125F, 0, 0.25F};
constexpr double kRate = 0.5;

std::vector<Bucket> buckets() {
  return {{0, 1120, {{0, 10, false}, {16, 1100, true}}}, {1120, 1280, {{0, 1250, true}, {1264, 16, true}}}};
}

/// Sixteenths, so that sums are exact and some land right on a threshold.
std::vector<float> gradient_of(int worker, int step) {
  Random random(worker * 100 + step);
  std::vector<float> gradient(kFlatSize);
  for (float& value : gradient) value = static_cast<float>(random.below(33) - 16) / 16;
  return gradient;
}

double quantize(const CodecConfig& codec, double e, double level) {
  if (codec.kind == CodecKind::one_bit)
    return codec.threshold ? (e > *codec.threshold ? 1 : -1) : (e > 0 ? level : -level);
  const double cut = codec.threshold.value_or(level);
  const double sent = codec.threshold ? cut : 2 * cut;
  return e >= cut ? sent : e <= -cut ? -sent : 0;
}

/// One tensor's weights after kSteps.
std::vector<double> expected_weights(const CodecConfig& codec, int64_t first, const op::Slice& slice) {
  const auto count = static_cast<size_t>(slice.count);
  const bool plain = codec.kind == CodecKind::none || (!codec.threshold && count <= 1024);
  const bool momentum_first = codec.kind == CodecKind::one_bit && !codec.threshold;
  const double decay = !slice.decays ? 0 : momentum_first ? kRule.decay / (1 - kRule.momentum) : kRule.decay;
  std::vector<double> weights(count);
  std::vector<double> momentum(count);
  std::vector residuals(kWorkers, weights);
  std::vector velocities(kWorkers, weights);
  double level = 0;
  for (int step = 1; step <= kSteps; ++step) {
    double statistic = 0;
    for (int worker = 0; worker < kWorkers; ++worker) {
      const std::vector<float> gradient = gradient_of(worker, step);
      double total = 0;
      for (size_t i = 0; i < count; ++i) {
        double& u = velocities[worker][i];
        u = (momentum_first ? kRule.momentum * u : 0) + gradient[first + i];
        const double e = residuals[worker][i] += u;
        total += codec.kind == CodecKind::one_bit ? e * e : std::abs(e);
      }
      statistic += (codec.kind == CodecKind::one_bit ? std::sqrt(total / count) : total / count) / kWorkers;
    }
    if (step == 1) level = statistic;
    for (size_t i = 0; i < count; ++i) {
      double sum = 0;
      for (auto& e : residuals) {
        const double q = plain ? e[i] : quantize(codec, e[i], level);
        e[i] -= q;
        sum += q;
      }
      momentum[i] = (momentum_first ? 0 : kRule.momentum * momentum[i]) -
                    kRate * (sum * kRule.gradient_scale + decay * weights[i]);
      weights[i] += momentum[i];
    }
    level = statistic;
  }
  return weights;
}

/// A worker's final weights, or nothing on a server.
std::vector<float> take_part(const Group& group, const std::string& device_name, const CodecConfig& codec) {
  if (!group.is_worker()) {
    make_sync_server(group, codec.format())->serve_epoch(0, {[] { return false; }, [](int) {}});
    return {};
  }
  const auto device = make_device(device_name);
  Memory memory(*device);
  memory.allocate(Space::weights, kFlatSize * sizeof(float));
  memory.allocate(Space::gradients, kFlatSize * sizeof(float));
  const auto store =
      make_exchange_store({memory, buckets(), kRule}, codec, make_exchange(group, codec.format()));
  for (int step = 1; step <= kSteps; ++step) {
    store->begin_step({step, kRate, false, step == 1});
    memory.upload(memory.whole(Space::gradients), bytes_of(gradient_of(group.worker_index(), step)));
    store->bucket_ready(0);
    store->bucket_ready(1);
    store->finish_step();
  }
  store->end_epoch();
  return memory.download<float>(memory.whole(Space::weights));
}

void check_every_codec(Transport& transport, const std::string& device) {
  const Group group(transport, transport.size() - kWorkers);
  for (CodecConfig codec : std::vector<CodecConfig>{{CodecKind::none},
                                                    {CodecKind::one_bit, 0.5F},
                                                    {CodecKind::two_bit, 0.5F},
                                                    {CodecKind::one_bit},
                                                    {CodecKind::two_bit}}) {
    SCOPED_TRACE(
        fmt::format("codec {}, threshold {}", static_cast<int>(codec.kind), codec.threshold.value_or(0)));
    codec.workers = kWorkers;
    std::array<std::vector<float>, 2> by_pull;
    for (const bool full : {false, true}) {
      codec.full_pull = full;
      by_pull[full ? 1 : 0] = take_part(group, device, codec);
      group.gather({});
      group.broadcast();
    }
    EXPECT_EQ(by_pull[0], by_pull[1]);
    for (const Bucket& bucket : group.is_worker() ? buckets() : std::vector<Bucket>{}) {
      for (const op::Slice& slice : bucket.slices) {
        const int64_t first = bucket.first + slice.offset;
        const std::vector<double> got(by_pull[0].begin() + first, by_pull[0].begin() + first + slice.count);
        EXPECT_THAT(got,
                    ::testing::Pointwise(::testing::DoubleNear(1e-5), expected_weights(codec, first, slice)));
      }
    }
  }
}

class CodecArithmetic : public ::testing::TestWithParam<std::string> {};

TEST_P(CodecArithmetic, HoldsWithTwoServersAndWithNone) {
  SKIP_WITHOUT(GetParam());
  for (const int servers : {2, 0}) {
    const auto transports = make_local_transports(servers + kWorkers);
    std::vector<std::jthread> ranks;
    ranks.reserve(transports.size());
    for (const auto& transport : transports)
      ranks.emplace_back([&] { check_every_codec(*transport, GetParam()); });
  }
}

INSTANTIATE_TEST_SUITE_P(On, CodecArithmetic, ::testing::Values("reference", "cpu", "cuda_on_host", "gpu"),
                         [](const auto& p) { return p.param; });

// CTest starts this one under mpirun, with one server and with none.
TEST(OverMpi, CodecArithmeticHolds) {
  if (!launched_rank()) GTEST_SKIP() << "it runs under mpirun";
  const auto transport = make_mpi_transport(60);
  check_every_codec(*transport, absence_of("cpu").empty() ? "cpu" : "reference");
  transport->close(0);
}

}  // namespace
}  // namespace trainctl::testing
