#include <fmt/core.h>
#include <gmock/gmock.h>

#include "lib/engine/backend/cpu/cpu_device.h"
#include "lib/engine/backend/operands.h"
#include "lib/engine/math/scalar.h"
#include "lib/engine/plan/program.h"
#include "models/zoo.h"
#include "tests/support/backends.h"

// The CPU back end at real sizes.
namespace trainctl::testing {
namespace {

TEST(ManyThreads, SixtyFourHaveATaskEachAtABatchOf32) {
  SKIP_WITHOUT("cpu");
  const auto device = make_cpu_device(64);
  for (const ModelSpec& spec : {ModelSpec{"resnet18"},
                                {"resnet50", 1000, {1, 96, 96, 3}},
                                {"resnet20"},
                                {"densenet22"},
                                {"squeezenet1.1"},
                                {"airbench"}}) {
    const Graph graph = build_model(spec);
    const Program program = plan(graph, {.batch = 32, .target = kCpuTarget});
    Memory memory(*device);
    allocate_for(memory, graph, {&program});
    for (Op op : program.ops()) {
      int64_t largest = 0;
      for (const Operand& operand : operands_of(op))
        largest = std::max(largest, operand.view->shape.elements());
      // Ops on one vector an example, and on statistics, take microseconds.
      if (largest <= 32 * 1000) continue;
      EXPECT_GE(device->tasks_of(op, memory), 64) << spec.network << ": " << name_of(op) << " of " << largest;
    }
  }
}

/// y, dx and the filters' gradient of one convolution of normal values.
std::vector<std::vector<float>> convolve(Device& device, const Shape& x, int outputs, const Window& window,
                                         bool rounds) {
  const Shape y{x.n, (x.h + 2 * window.pad - window.h) / window.stride + 1,
                (x.w + 2 * window.pad - window.w) / window.stride + 1, outputs};
  const Shape filters{outputs, window.h, window.w, x.c};
  std::vector<View> views;
  size_t end = 0;
  for (const Shape& shape : {x, filters, y, y, x, filters})
    end += views.emplace_back(View::dense(Space::arena, end, shape)).extent();
  Memory memory(device);
  memory.allocate(Space::arena, end);
  std::vector<float> values(views[3].offset / sizeof(float));
  Random random(1);
  for (float& value : values) value = random.normal();
  memory.upload(View::floats(Space::arena, 0, std::ssize(values)), bytes_of(values));
  Executable(
      {op::ConvForward{.x = views[0], .weights = views[1], .y = views[3], .window = window, .rounds = rounds},
       op::ConvBackward{.x = views[0],
                        .weights = views[1],
                        .dy = views[2],
                        .dweights = views[5],
                        .dx = views[4],
                        .window = window,
                        .rounds = rounds}},
      memory)
      .launch();
  return {memory.download<float>(views[3]), memory.download<float>(views[4]),
          memory.download<float>(views[5])};
}

void expect_rms_errors_below(double bound, const std::vector<std::vector<float>>& got,
                             const std::vector<std::vector<float>>& want) {
  for (size_t part = 0; part < want.size(); ++part) {
    double error = 0;
    double size = 0;
    for (size_t i = 0; i < want[part].size(); ++i) {
      error += std::pow(got[part][i] - want[part][i], 2);
      size += std::pow(want[part][i], 2);
    }
    EXPECT_LT(std::sqrt(error / size), bound) << "part " << part;
  }
}

TEST(WideLayers, MatchTheReferenceInBlocksAndSlices) {
  SKIP_WITHOUT("cpu");
  for (const auto& [x, outputs, window] : {std::tuple{Shape{3, 7, 7, 264}, 136, Window{3, 3, 1, 1}},
                                           {{1, 47, 47, 72}, 72, {3, 3, 1, 1}},
                                           {{2, 11, 11, 1100}, 260, {}},
                                           {{2, 21, 21, 136}, 130, {3, 3, 2, 1}},
                                           {{2, 9, 9, 64}, 64, {3, 3, 2, 1}}}) {
    const auto want = convolve(*make_device("reference_fused"), x, outputs, window, false);
    for (const int threads : {1, 2, 8}) {
      SCOPED_TRACE(fmt::format("{} channels on {} threads", x.c, threads));
      expect_rms_errors_below(5e-6, convolve(*make_cpu_device(threads), x, outputs, window, false), want);
      if (window != Window{3, 3, 1, 1})
        expect_rms_errors_below(0.003, convolve(*make_cpu_device(threads), x, outputs, window, true), want);
    }
  }
}

TEST(WinogradOnBfloat16, ErrsByAboutOnePercent) {
  SKIP_WITHOUT("cpu");
  const Shape x{2, 16, 16, 72};
  expect_rms_errors_below(0.0125, convolve(*make_device("cpu"), x, 80, {3, 3, 1, 1}, true),
                          convolve(*make_device("reference_fused"), x, 80, {3, 3, 1, 1}, false));
}

TEST(Silu, IsTheExponentialFormEverywhere) {
  for (int step = -2000; step <= 2000; ++step) {
    const float x = std::sinh(static_cast<float>(step) / 200);
    const double share = 1 / (1 + std::exp(-double{x}));
    // The logistic function is within 2e-7, and both formulas multiply that by x.
    const double near = std::min(17.0, std::abs(double{x}));
    ASSERT_NEAR(math::silu(x), x * share, 3e-7 * std::max(near, double{x})) << x;
    ASSERT_NEAR(math::silu_slope(x), share * (1 + x * (1 - share)), 3e-7 * (1 + near)) << x;
  }
  EXPECT_TRUE(std::isnan(math::silu(NAN)));
}

TEST(Gelu, IsTheErfFormEverywhere) {
  for (int step = -2000; step <= 2000; ++step) {
    const float x = std::sinh(static_cast<float>(step) / 200);
    const double below = std::erfc(-x / std::sqrt(2.0)) / 2;
    ASSERT_NEAR(math::gelu(x), x * below,
                4e-7 * std::min(6.0, std::abs(double{x})) + 4e-7 * std::max(0.0F, x))
        << x;
    ASSERT_NEAR(math::gelu_slope(x), below + x * std::exp(-0.5 * x * x) / std::sqrt(2 * M_PI), 1e-6) << x;
  }
  EXPECT_TRUE(std::isnan(math::gelu(NAN)));
}

}  // namespace
}  // namespace trainctl::testing
