#include <gmock/gmock.h>

#include <cmath>
#include <numeric>
#include <thread>

#include "lib/base/core/random.h"
#include "lib/distributed/comm/host.h"
#include "lib/distributed/comm/mpi_transport.h"
#include "lib/distributed/kvstore/local_store.h"
#include "lib/distributed/kvstore/server.h"
#include "lib/distributed/kvstore/store.h"
#include "lib/engine/optim/optimizer.h"
#include "tests/support/backends.h"
#include "tests/support/plugins.h"
#include "tests/support/state.h"

// Known gradients go through the real codecs, transport and server. The weights that come out are compared
// with the formulas of compression.md and local-steps.md in docs/reference, written out again here.
namespace trainctl::testing {
namespace {

constexpr int kWorkers = 3;
constexpr int kSteps = 4;
constexpr int kFlatSize = 2400;
constexpr UpdateRule kRule{OptimizerKind::sgd, 0.5F, 0.125F, 0, 0.25F};
constexpr double kRate = 0.5;

std::vector<Bucket> buckets() {
  return {{0, 1120, {{0, 10, false}, {16, 1100, true, 20}}, {{"a", {10}}, {"b", {20, 55}}}},
          {1120, 1280, {{0, 1250, true, 50}, {1264, 16, true}}, {{"c", {50, 5, 1, 5}}, {"d", {16}}}}};
}

/// Sixteenths, so that sums are exact and some land right on a threshold.
std::vector<float> gradient_of(int worker, int step, float scale = 1) {
  Random random(worker * 100 + step);
  std::vector<float> gradient(kFlatSize);
  for (float& value : gradient) value = static_cast<float>(random.below(33) - 16) / 16 * scale;
  return gradient;
}

double quantize(const CodecConfig& codec, double e, double level) {
  if (codec.kind == CodecKind::one_bit)
    return codec.threshold ? (e > *codec.threshold ? 1 : -1) : (e > 0 ? level : -level);
  const double cut = codec.threshold.value_or(level);
  const double sent = codec.threshold ? cut : 2 * cut;
  return e >= cut ? sent : e <= -cut ? -sent : 0;
}

/// Each tensor here is one block.
void requantize(CodecKind kind, std::vector<double>& sums, std::vector<double>& residuals) {
  double mean = 0;
  for (size_t i = 0; i < sums.size(); ++i) {
    const double e = residuals[i] += sums[i];
    mean += std::abs(e) / static_cast<double>(sums.size());
  }
  for (size_t i = 0; i < sums.size(); ++i) residuals[i] -= sums[i] = quantize({kind}, residuals[i], mean);
}

/// One bucket's weights after kSteps of top-k. The ratio falls from a quarter to a sixteenth in two steps.
std::vector<double> expected_sparse_weights(const Bucket& bucket) {
  std::vector<double> weights(bucket.count);
  std::vector residuals(kWorkers, weights);
  std::vector velocities(kWorkers, weights);
  for (int step = 1; step <= kSteps; ++step) {
    std::vector<double> sums(bucket.count);
    for (int worker = 0; worker < kWorkers; ++worker) {
      std::vector<double>& u = velocities[worker];
      std::vector<double>& v = residuals[worker];
      const std::vector<float> gradient = gradient_of(worker, step);
      for (size_t i = 0; i < v.size(); ++i) v[i] += u[i] = kRule.momentum * u[i] + gradient[bucket.first + i];
      for (int64_t taken = 0; taken < bucket.count / std::min(16, 2 << step); ++taken) {
        const auto i = std::max_element(v.begin(), v.end(),
                                        [](double a, double b) { return std::abs(a) < std::abs(b); }) -
                       v.begin();
        sums[i] += v[i];
        v[i] = 0;
      }
    }
    for (const op::Slice& slice : bucket.slices) {
      for (int64_t i = slice.offset; i < slice.offset + slice.count; ++i)
        weights[i] -= kRate * (sums[i] * kRule.gradient_scale +
                               (slice.decays ? kRule.decay / (1 - kRule.momentum) : 0) * weights[i]);
    }
  }
  return weights;
}

/// One tensor's weights after kSteps of PowerSGD at rank 1, from this Q. By linearity the workers act as one.
std::vector<double> expected_low_rank_weights(int64_t first, const op::Slice& slice, std::vector<double> q) {
  const int64_t columns = slice.count / slice.rows;
  std::vector<double> weights(slice.count);
  std::vector<double> momentum(slice.count);
  std::vector<double> m(slice.count);
  for (int step = 1; step <= kSteps; ++step) {
    for (int worker = 0; worker < kWorkers; ++worker) {
      const std::vector<float> gradient = gradient_of(worker, step);
      for (int64_t i = 0; i < slice.count; ++i) m[i] += gradient[first + i];
    }
    std::vector<double> p(slice.rows);
    for (int64_t i = 0; i < slice.count; ++i) p[i / columns] += m[i] * q[i % columns];
    const double norm = std::sqrt(std::inner_product(p.begin(), p.end(), p.begin(), 0.0));
    q.assign(columns, 0);
    for (int64_t i = 0; i < slice.count; ++i) q[i % columns] += m[i] * p[i / columns] / norm;
    for (int64_t i = 0; i < slice.count; ++i) {
      const double sent = p[i / columns] / norm * q[i % columns];
      m[i] -= sent;
      momentum[i] =
          kRule.momentum * momentum[i] - kRate * (sent * kRule.gradient_scale + kRule.decay * weights[i]);
      weights[i] += momentum[i];
    }
  }
  return weights;
}

/// One tensor's weights after kSteps.
std::vector<double> expected_weights(const CodecConfig& codec, int64_t first, const op::Slice& slice) {
  const auto count = static_cast<size_t>(slice.count);
  const bool plain = codec.kind == CodecKind::none || (!codec.threshold && count <= 1024);
  const bool momentum_first = codec.kind == CodecKind::one_bit && !codec.threshold;
  const double decay = !slice.decays ? 0 : momentum_first ? kRule.decay / (1 - kRule.momentum) : kRule.decay;
  std::vector<double> weights(count);
  std::vector<double> momentum(count);
  std::vector<double> server_residuals(count);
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
        const double e = residuals[worker][i] = codec.feedback * residuals[worker][i] + u;
        total += std::abs(e);
      }
      statistic += total / count / kWorkers;
    }
    if (step == 1) level = statistic;
    std::vector<double> sums(count);
    for (size_t i = 0; i < count; ++i) {
      for (auto& e : residuals) {
        const double q = plain ? e[i] : quantize(codec, e[i], level);
        e[i] -= q;
        sums[i] += q;
      }
    }
    for (double& residual : server_residuals) residual *= codec.feedback;
    if (codec.pull == Pull::requantize && !plain) requantize(codec.kind, sums, server_residuals);
    for (size_t i = 0; i < count; ++i) {
      momentum[i] = (momentum_first ? 0 : kRule.momentum * momentum[i]) -
                    kRate * (sums[i] * kRule.gradient_scale + decay * weights[i]);
      weights[i] += momentum[i];
    }
    level = statistic;
  }
  return weights;
}

/// Two rounds, of which the epoch's end cuts the second short.
const LocalSteps kLocal{.every = 3, .momentum = 0.75, .rate = 0.5, .steps_per_epoch = kSteps};

/// The sum of what the workers send of their residuals, with a level from those.
std::vector<double> sum_in_round(const CodecConfig& codec, std::vector<std::vector<double>>& residuals,
                                 std::vector<double>& of_server) {
  std::vector<double> sums(of_server.size());
  const auto count = static_cast<double>(sums.size());
  const bool plain = codec.kind == CodecKind::none || count <= 1024;
  double level = 0;
  for (const auto& e : residuals) {
    for (const double value : e) level += std::abs(value) / count / kWorkers;
  }
  for (auto& e : residuals) {
    for (size_t i = 0; i < sums.size(); ++i) {
      const double q = plain ? e[i] : quantize(codec, e[i], level);
      e[i] -= q;
      sums[i] += q;
    }
  }
  if (codec.pull == Pull::requantize && !plain) requantize(codec.kind, sums, of_server);
  return sums;
}

/// Two rounds of two steps. The first is merged after step 3.
const LocalSteps kDelayed{.every = 2, .momentum = 0.75, .rate = 0.5, .steps_per_epoch = kSteps, .delay = 1};

/// One tensor's weights after kLocal or kDelayed, uncompressed or under 1bit.
std::vector<double> expected_local_weights(const CodecConfig& codec, const LocalSteps& local, int64_t first,
                                           const op::Slice& slice) {
  std::vector<double> shared(slice.count);
  std::vector<double> v = shared;
  std::vector<double> of_server = shared;
  std::vector momenta(kWorkers, shared);
  std::vector residuals(kWorkers, shared);
  std::vector owns(kWorkers, shared);
  std::vector sent(kWorkers, shared);
  for (int step = 1; step <= kSteps; ++step) {
    const bool ends_round = step == local.every || step == kSteps;
    for (int worker = 0; worker < kWorkers; ++worker) {
      std::vector<double>& own = owns[worker];
      const std::vector<float> gradient = gradient_of(worker, step);
      for (size_t i = 0; i < own.size(); ++i) {
        double& m = momenta[worker][i];
        own[i] += m = kRule.momentum * m - kRate * (gradient[first + i] * kRule.gradient_scale +
                                                    (slice.decays ? kRule.decay : 0) * own[i]);
        if (ends_round) residuals[worker][i] += shared[i] - (sent[worker][i] = own[i]);
      }
    }
    if (step != local.every + local.delay && step != kSteps) continue;
    const std::vector<double> sums = sum_in_round(codec, residuals, of_server);
    for (size_t i = 0; i < shared.size(); ++i) {
      const double d = sums[i] / kWorkers;
      v[i] = local.momentum * v[i] + d;
      shared[i] -= local.rate * (d + local.momentum * v[i]);
      for (int worker = 0; worker < kWorkers; ++worker) owns[worker][i] += shared[i] - sent[worker][i];
    }
  }
  return shared;
}

/// Sixteenths would lose nothing in 16 bits.
constexpr float kInexact = 1.1F;

/// What is sent of a whole model's residuals, which keep the rest. Rounding turns on float32's last bit.
std::vector<float> shortened(const CodecConfig& codec, std::vector<float>& e, int step, int sender) {
  std::vector<float> q(kFlatSize);
  const Random draws(Random(codec.seed, Purpose::rounding).fork(step).at(sender));
  for (const Bucket& bucket : buckets()) {
    for (int64_t first = bucket.first; first < bucket.first + bucket.count; first += 256) {
      const int64_t end = std::min(first + 256, bucket.first + bucket.count);
      float scale = 0;
      for (int64_t i = first; i < end; ++i) scale = std::max(scale, std::abs(e[i]) / 127);
      for (int64_t i = first; i < end; ++i) {
        const float unit = codec.kind == CodecKind::float16
                               ? std::exp2(std::max(-14.0F, std::logb(e[i])) - 10)
                               : std::exp2(std::max(-99.0F, std::logb(e[i])) - 7);
        q[i] = codec.kind == CodecKind::int8
                   ? scale * std::clamp(std::floor(e[i] / scale + draws.uniform_at(i)), -127.0F, 127.0F)
                   : unit * std::nearbyint(e[i] / unit);
      }
    }
  }
  for (int i = 0; i < kFlatSize; ++i) e[i] = static_cast<float>(codec.feedback) * (e[i] - q[i]);
  return q;
}

struct Shortened {
  std::vector<std::vector<float>> sums;  // By step.
  std::array<double, kWorkers> mean_errors{};
};

Shortened expected_shortened(const CodecConfig& codec) {
  Shortened expected;
  std::vector residuals(kWorkers + 1, std::vector<float>(kFlatSize));
  for (int step = 1; step <= kSteps; ++step) {
    std::vector<float> sum(kFlatSize);
    for (int worker = 0; worker < kWorkers; ++worker) {
      std::vector<float> e = gradient_of(worker, step, kInexact);
      for (int i = 0; i < kFlatSize; ++i) e[i] = residuals[worker][i] += e[i];
      const std::vector<float> q = shortened(codec, residuals[worker], step, worker);
      double given = 0;
      double lost = 0;
      for (int i = 0; i < kFlatSize; ++i) {
        sum[i] += q[i];
        given += std::pow(e[i], 2);
        lost += std::pow(e[i] - q[i], 2);
      }
      expected.mean_errors[worker] += std::sqrt(lost / given) / kSteps;
    }
    for (int i = 0; i < kFlatSize; ++i) residuals.back()[i] += sum[i];
    expected.sums.push_back(shortened(codec, residuals.back(), step, kWorkers));
  }
  return expected;
}

struct Extras {
  LocalSteps local;
  float scale = 1;
  std::vector<float> first_factors;
  ErrorTally errors;
};

/// A worker's final weights, or nothing on a server.
std::vector<float> take_part(const Group& group, const std::string& device_name, CodecConfig codec,
                             Extras& extras) {
  group.barrier();
  codec.has_fresh_levels = extras.local.are_taken();
  if (!group.is_worker()) {
    make_sync_server(group, codec, buckets(), nullptr, extras.local)
        ->serve_epoch(0, {[] { return false; }, [](int) {}});
    return {};
  }
  const auto device = make_device(device_name);
  Memory memory(*device);
  memory.allocate(Space::weights, kFlatSize * sizeof(float));
  memory.allocate(Space::gradients, kFlatSize * sizeof(float));
  UpdateRule rule = kRule;
  if (!extras.local.are_taken()) split_momentum(codec, rule);
  codec.worker = group.worker_index();
  Optimizer optimizer(memory, buckets(), rule);
  auto outer = std::make_unique<OuterOptimizer>(memory, buckets(), extras.local, group.workers());
  Memory& summed = extras.local.are_taken() ? outer->memory() : memory;
  auto store = make_exchange_store({summed, buckets()}, codec, make_exchange(group, codec, buckets()));
  if (extras.local.are_taken())
    store = make_local_store(std::move(outer), std::move(store), {memory, buckets()}, extras.local, group,
                             Store::Sums::pulled);
  extras.first_factors = saved_buffer(*store, "factors");
  for (int step = 1; step <= kSteps; ++step) {
    store->begin_step({step});
    optimizer.begin_step(step, kRate);
    memory.upload(memory.whole(Space::gradients),
                  bytes_of(gradient_of(group.worker_index(), step, extras.scale)));
    store->push(0);
    store->push(1);
    while (const auto bucket = store->pull(true)) optimizer.update(*bucket);
    store->finish_step();
  }
  extras.errors = store->end_epoch().errors;
  return memory.download<float>(memory.whole(Space::weights));
}

std::vector<float> take_part(const Group& group, const std::string& device_name, const CodecConfig& codec) {
  Extras none;
  return take_part(group, device_name, codec, none);
}

void check_tensors(const std::vector<float>& weights,
                   const std::function<std::vector<double>(const Bucket&, const op::Slice&)>& expected) {
  for (const Bucket& bucket : weights.empty() ? std::vector<Bucket>{} : buckets()) {
    for (const op::Slice& slice : bucket.slices) {
      const auto first = weights.begin() + bucket.first + slice.offset;
      EXPECT_THAT(std::vector<double>(first, first + slice.count),
                  ::testing::Pointwise(::testing::DoubleNear(1e-5), expected(bucket, slice)));
    }
  }
}

void check_sign_codecs(const Group& group, const std::string& device) {
  for (CodecConfig codec : std::vector<CodecConfig>{{CodecKind::none},
                                                    {CodecKind::one_bit, 0.5F},
                                                    {CodecKind::two_bit, 0.5F},
                                                    {CodecKind::one_bit},
                                                    {CodecKind::two_bit},
                                                    {.kind = CodecKind::one_bit, .feedback = 0.75},
                                                    {.kind = CodecKind::two_bit, .feedback = 0}}) {
    SCOPED_TRACE(
        fmt::format("codec {}, threshold {}", static_cast<int>(codec.kind), codec.threshold.value_or(0)));
    const auto expected = [&](const Bucket& bucket, const op::Slice& slice) {
      return expected_weights(codec, bucket.first + slice.offset, slice);
    };
    codec.workers = kWorkers;
    const std::vector<float> compact = take_part(group, device, codec);
    check_tensors(compact, expected);
    codec.pull = Pull::full;
    EXPECT_EQ(take_part(group, device, codec), compact);
    codec.pull = Pull::requantize;
    if (codec.kind != CodecKind::none) check_tensors(take_part(group, device, codec), expected);
  }
}

void check_narrow_codecs(const Group& group, const std::string& device) {
  for (const auto& [kind, feedback] : {std::pair{CodecKind::float16, 1.0},
                                       {CodecKind::bfloat16, 1.0},
                                       {CodecKind::int8, 1.0},
                                       {CodecKind::int8, 0.5},
                                       {CodecKind::int8, 0.0}}) {
    SCOPED_TRACE(fmt::format("{}, feedback {}", name_of(kind), feedback));
    const CodecConfig codec{.kind = kind, .workers = kWorkers, .seed = 5, .feedback = feedback};
    const Shortened expected = expected_shortened(codec);
    Extras extras{.scale = kInexact};
    check_tensors(take_part(group, device, codec, extras), [&](const Bucket& bucket, const op::Slice& slice) {
      std::vector<double> w(slice.count);
      std::vector<double> m = w;
      for (const std::vector<float>& sum : expected.sums) {
        for (size_t i = 0; i < w.size(); ++i)
          w[i] += m[i] =
              kRule.momentum * m[i] - kRate * (sum[bucket.first + slice.offset + i] * kRule.gradient_scale +
                                               (slice.decays ? kRule.decay : 0) * w[i]);
      }
      return w;
    });
    if (!group.is_worker()) continue;
    EXPECT_NEAR(extras.errors.sum / extras.errors.steps / expected.mean_errors[group.worker_index()], 1,
                1e-5);
  }
}

void check_local_steps(const Group& group, const std::string& device) {
  for (const CodecConfig& codec :
       std::vector<CodecConfig>{{.workers = kWorkers},
                                {CodecKind::one_bit, std::nullopt, Pull::compact, kWorkers},
                                {CodecKind::one_bit, std::nullopt, Pull::requantize, kWorkers}}) {
    SCOPED_TRACE("local steps under " + name_of(codec.kind));
    for (const LocalSteps& local : {kLocal, kDelayed}) {
      Extras extras{local};
      check_tensors(take_part(group, device, codec, extras),
                    [&](const Bucket& bucket, const op::Slice& slice) {
                      return expected_local_weights(codec, local, bucket.first + slice.offset, slice);
                    });
    }
  }
}

void check_plugin(const Group& group, const std::string& device) {
  const CodecConfig codec{
      .kind = CodecKind::plugin, .workers = kWorkers, .plugin = {"two_bit.py", kTwoBitPlugin}};
  check_tensors(take_part(group, device, codec), [&](const Bucket& bucket, const op::Slice& slice) {
    return expected_weights({CodecKind::two_bit, 0.5F}, bucket.first + slice.offset, slice);
  });
}

void check_every_codec(Transport& transport, const std::string& device) {
  const Group group(transport, transport.size() - kWorkers);
  check_sign_codecs(group, device);
  check_narrow_codecs(group, device);
  check_local_steps(group, device);
  if (has_numpy()) check_plugin(group, device);

  const CodecConfig sparse{
      .kind = CodecKind::sparse, .workers = kWorkers, .ratio = 1.0 / 16, .warmup_epochs = 2};
  check_tensors(take_part(group, device, sparse), [](const Bucket& bucket, const op::Slice& slice) {
    const std::vector<double> all = expected_sparse_weights(bucket);
    return std::vector(all.begin() + slice.offset, all.begin() + slice.offset + slice.count);
  });

  Extras extras;
  const auto low_rank = take_part(group, device, {.kind = CodecKind::low_rank, .workers = kWorkers}, extras);
  auto next = extras.first_factors.begin();
  check_tensors(low_rank, [&](const Bucket& bucket, const op::Slice& slice) {
    if (slice.rows == 1) return expected_weights({}, bucket.first + slice.offset, slice);
    const auto first = std::exchange(next, next + slice.count / slice.rows);
    return expected_low_rank_weights(bucket.first + slice.offset, slice, {first, next});
  });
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

INSTANTIATE_TEST_SUITE_P(On, CodecArithmetic, ::testing::Values("reference", "cpu", "gpu"),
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
