#include <fmt/core.h>

#include <cmath>
#include <set>

#include "lib/base/core/random.h"
#include "lib/engine/backend/cpu/cpu_device.h"
#include "lib/engine/backend/operands.h"
#include "lib/engine/backend/ref/ref_device.h"
#include "lib/engine/layers/layer.h"
#include "lib/training/check/op_cases.h"
#include "lib/training/check/op_comparison.h"
#include "tests/backend/finite_differences.h"
#include "tests/support/backends.h"

#ifdef TRAINCTL_HAVE_CPU
#include <hwy/targets.h>
#endif

namespace trainctl::testing {
namespace {

std::vector<double> numbers_at(const View& view, ByteSpan space) {
  return numbers_in(view, space.subspan(view.offset));
}

/// Errors are measured against the tensor's largest value. Float32 sums of thousands of terms come to about
/// 1e-6.
void expect_close(const std::vector<double>& got, const std::vector<double>& want, double tolerance) {
  double scale = 1;
  for (const double value : want) scale = std::max(scale, std::abs(value));
  for (size_t i = 0; i < want.size(); ++i) ASSERT_NEAR(got[i], want[i], tolerance * scale) << "element " << i;
}

/// For the winners of a pooling inside a convolution, whose rounding decides between two that are close.
void expect_mostly_equal(const std::vector<double>& got, const std::vector<double>& want, double share) {
  double different = 0;
  for (size_t i = 0; i < want.size(); ++i) different += got[i] != want[i] ? 1 : 0;
  EXPECT_LE(different, share * static_cast<double>(want.size()));
}

/// Where a device rounds a value that it has computed itself, a last bit of float32 can tip a last bit of
/// bfloat16. Rounding operands that both sides were given leaves no such room.
bool rounds_own_values(Op& op) {
  const auto* forward = std::get_if<op::ConvForward>(&op);
  const auto* backward = std::get_if<op::ConvBackward>(&op);
  const std::vector<Operand> operands = operands_of(op);
  return (forward != nullptr && forward->rounds && forward->input_activation != Activation::identity) ||
         (backward != nullptr && backward->rounds &&
          (backward->through || backward->correction || backward->output_norm ||
           backward->input_activation != Activation::identity)) ||
         std::any_of(operands.begin(), operands.end(), [](const Operand& o) {
           return o.access != Access::read && o.view->type == DType::bf16;
         });
}
constexpr double kLastBitOfBfloat16 = 1.0 / 128;

/// Winograd on bfloat16 rounds transformed values, and not the operands. Its RMS error is 1.2% against a
/// direct convolution's 0.22%, and WinogradOnBfloat16 holds it to that. Single elements stray a few times as
/// far.
constexpr double kWinogradOnBfloat16 = 0.03;

bool rounds_transformed_values(const Op& op, const Device& device) {
  const auto* forward = std::get_if<op::ConvForward>(&op);
  const auto* backward = std::get_if<op::ConvBackward>(&op);
  return device.info().multiplies_bfloat16 && device.method_of(op).name == "Winograd" &&
         (forward != nullptr ? forward->rounds : backward->rounds);
}

/// Runs each op on the device and on the reference from the same memory. Its outputs must agree, and nothing
/// else may change.
void compare_with_reference(const OpCase& row, Device& device, double tolerance = 2e-5) {
  const auto reference = make_reference_device(device.info().target);
  Memory expected(*reference);
  Memory actual(device);
  set_up(row, actual);
  for (Op& op : set_up(row, expected)) {
    SCOPED_TRACE(name_of(op));
    const Kernel kernel = device.prepare(op, actual);
    for (int s = 0; s < kSpaces; ++s) {
      const View whole = expected.whole(static_cast<Space>(s));
      actual.upload(whole, expected.download<std::byte>(whole));
    }
    reference->prepare(op, expected)();
    kernel();
    for (int s = 1; s < kSpaces; ++s) {
      const View whole = expected.whole(static_cast<Space>(s));
      const Bytes want = expected.download<std::byte>(whole);
      const Bytes got = actual.download<std::byte>(whole);
      Bytes got_elsewhere = got;
      for (const auto& [view, access] : operands_of(op)) {
        if (access == Access::read || view->space != whole.space) continue;
        const bool is_exact = view->type == DType::u8 && view->space != Space::metrics;
        const bool is_rough = rounds_transformed_values(op, device);
        if (is_exact && std::holds_alternative<op::ConvForward>(op)) {
          expect_mostly_equal(numbers_at(*view, got), numbers_at(*view, want), is_rough ? 0.03 : 0.001);
        } else {
          expect_close(numbers_at(*view, got), numbers_at(*view, want),
                       is_exact                ? 0
                       : is_rough              ? kWinogradOnBfloat16
                       : rounds_own_values(op) ? kLastBitOfBfloat16
                                               : tolerance);
        }
        for (int64_t pixel = 0; pixel < view->shape.pixels(); ++pixel) {
          const size_t at = view->offset + pixel * view->stride * size_of(view->type);
          std::memcpy(&got_elsewhere[at], &want[at], view->shape.c * size_of(view->type));
        }
      }
      ASSERT_TRUE(got_elsewhere == want) << "it wrote outside its outputs, in buffer " << s;
    }
  }
}

class Ops : public ::testing::TestWithParam<OpCase> {};
class CpuOps : public Ops {};
class LayerGradients : public Ops {};

void on_every_instruction_set([[maybe_unused]] const std::function<void(Device&)>& test) {
#ifdef TRAINCTL_HAVE_CPU
  std::set<std::string> tested;
  const int64_t supported = hwy::SupportedTargets();
  for (int64_t targets = supported; targets != 0; targets &= targets - 1) {
    hwy::SetSupportedTargetsForTest(targets);
    const auto device = make_device("cpu");
    SCOPED_TRACE(device->info().name);
    if (tested.insert(device->info().name).second) test(*device);
  }
  hwy::SetSupportedTargetsForTest(0);
#endif
}

TEST_P(CpuOps, MatchReferenceOnEveryInstructionSet) {
  SKIP_WITHOUT("cpu");
  on_every_instruction_set([](Device& device) { compare_with_reference(GetParam(), device); });
}

/// Lays tensors out in the arena, and fills it with random values.
class Layout {
 public:
  /// With `as_slices`, each tensor is some channels of a wider one, and is not aligned.
  explicit Layout(bool as_slices) : margin_(as_slices ? 1 : 0) {}

  View take(const Shape& shape) {
    return dense({shape.n, shape.h, shape.w, shape.c + 3 * margin_}).channels(margin_, shape.c);
  }
  View dense(const Shape& shape) {
    const View view = View::dense(Space::arena, end_, shape);
    end_ += view.extent();
    return view;
  }

  OpCase case_of(std::string name, const std::vector<Op>& ops) const {
    return {.name = std::move(name) + (margin_ > 0 ? " in slices" : ""),
            .ops = [ops, bytes = end_](Memory& memory) {
              memory.allocate(Space::arena, bytes);
              std::vector<float> values(bytes / sizeof(float));
              Random random(5);
              for (float& value : values) value = random.uniform(-1, 1);
              memory.upload(memory.whole(Space::arena), bytes_of(values));
              return ops;
            }};
  }

 private:
  int margin_;
  size_t end_ = 0;
};

/// Also on more threads than most rows have examples, where the work is cut in other ways.
void sweep_cpu(const std::vector<OpCase>& rows) {
  const auto compare_all = [&](Device& device) {
    for (const OpCase& row : rows) {
      SCOPED_TRACE(row.name);
      compare_with_reference(row, device);
      if (::testing::Test::HasFailure()) return;
    }
  };
  on_every_instruction_set(compare_all);
  compare_all(*make_cpu_device(8));
}

/// Each of the low four bits keeps one extent.
Shape kept_of(const Shape& whole, int bits) {
  const auto keep = [&](int bit, int extent) { return (bits >> bit & 1) != 0 ? extent : 1; };
  return {keep(3, whole.n), keep(2, whole.h), keep(1, whole.w), keep(0, whole.c)};
}

TEST(CpuSweeps, CombineEveryPatternOfRepeatsAndSums) {
  SKIP_WITHOUT("cpu");
  std::vector<OpCase> rows;
  Random random(2);
  const auto add_row = [&](const Shape& whole, int a, int b, int y) {
    Layout layout(random.below(2) == 0);
    const op::Combine combine{layout.take(kept_of(whole, a)),
                              b == 16 ? View{} : layout.take(kept_of(whole, b)),
                              layout.take(kept_of(whole, y)),
                              random.below(2) == 0 ? op::Combine::Kind::add : op::Combine::Kind::multiply,
                              0.75F,
                              random.below(2) == 0};
    rows.push_back(
        layout.case_of(fmt::format("{} with {} into {} of {} channels", a, b, y, whole.c), {combine}));
  };
  for (int y = 0; y < 16; ++y) {
    for (int b = 0; b <= 16; ++b) {
      for (int a = 0; a < 16; ++a) add_row({2, 3, 5, 5 + a}, a, b, y);
      // These are large enough to be cut among threads.
      add_row(b % 2 == y / 2 % 2 ? Shape{3, 9, 11, 70} : Shape{2, 2, 2, 2100}, 15, b, y);
    }
  }
  sweep_cpu(rows);
}

Shape output_of(const Shape& in, const Window& window, int channels) {
  return {in.n, (in.h + 2 * window.pad - window.h) / window.stride + 1,
          (in.w + 2 * window.pad - window.w) / window.stride + 1, channels};
}

std::string window_name(const Window& window, int channels) {
  return fmt::format("{}x{}, stride {}, padding {}, {} channels", window.h, window.w, window.stride,
                     window.pad, channels);
}

TEST(CpuSweeps, ConvolveDepthwiseWithEveryWindowAndPadding) {
  SKIP_WITHOUT("cpu");
  std::vector<OpCase> rows;
  for (const auto& [height, width] : {std::pair{1, 1}, {2, 2}, {3, 3}, {5, 5}, {7, 7}, {1, 5}, {3, 2}}) {
    for (int stride = 1; stride <= 3; ++stride) {
      for (int pad = 0; pad <= width; ++pad) {
        for (const Shape& in : {Shape{2, 1, 2, 16}, {1, 8, 19, 19}, {2, 7, 8, 3}}) {
          if (in.h + 2 * pad < height || in.w + 2 * pad < width) continue;
          const Window window{height, width, stride, pad};
          const Shape out = output_of(in, window, in.c);
          Layout layout(rows.size() % 2 == 0);
          const View x = layout.take(in), y = layout.take(out), dx = layout.take(in);
          const View weights = layout.dense({in.c, height, width, 1}), dweights = layout.dense(weights.shape);
          const auto backward = [&](const View& to, bool accumulate) {
            return as_convolution(op::DepthwiseBackward{x, weights, y, dweights, to, window, accumulate});
          };
          rows.push_back(layout.case_of(window_name(window, in.c),
                                        {backward(dx, true), backward(dx, false), backward({}, false),
                                         as_convolution(op::Depthwise{x, weights, y, window})}));
        }
      }
    }
  }
  sweep_cpu(rows);
}

TEST(CpuSweeps, ConvolveSlicesWithUnusualWindows) {
  SKIP_WITHOUT("cpu");
  std::vector<OpCase> rows;
  for (const Window& window : {Window{1, 7},
                               {7, 1},
                               {1, 3, 2, 1},
                               {3, 1, 1, 1},
                               {1, 1, 1, 1},
                               {1, 1, 3},
                               {2, 2, 2},
                               {3, 3, 1, 1},
                               {3, 3, 2, 1},
                               {3, 3, 1, 2},
                               {2, 2, 3},
                               {7, 7, 4, 2},
                               {8, 8, 8}}) {
    for (const auto& [inputs, outputs] : {std::pair{1, 2}, {3, 24}, {4, 4}, {8, 8}, {24, 17}}) {
      const Shape in{2, 9, 10, inputs};
      const Shape out = output_of(in, window, outputs);
      Layout layout(true);
      const View x = layout.take(in), y = layout.take(out), dx = layout.take(in);
      const View weights = layout.dense({outputs, window.h, window.w, inputs});
      const View dweights = layout.dense(weights.shape);
      const op::ConvBackward backward{.x = x,
                                      .weights = weights,
                                      .dy = y,
                                      .dweights = dweights,
                                      .dx = dx,
                                      .window = window,
                                      .accumulate = rows.size() % 2 == 0};
      rows.push_back(
          layout.case_of(window_name(window, inputs), {backward, op::ConvForward{x, weights, y, window}}));
    }
  }
  sweep_cpu(rows);
}

// One thread takes all bands of an example, and carries their halos over. Eight threads share the examples.
TEST(CpuSweeps, TakeLargeImagesInBands) {
  SKIP_WITHOUT("cpu");
  const auto chain = [](const Shape& input, ConvSpec spec, Activation activation) {
    return OpCase{
        fmt::format("{}x{} at stride {} in {} groups", spec.kernel, spec.kernel, spec.stride, spec.groups),
        [=](GraphBuilder& b, Value x) {
          // Backward, dy is masked, then made from a BatchNorm's, then corrected.
          x = b.conv("corrected", b.activate(b.batch_norm("norm1", x), activation), spec);
          ConvSpec same = spec;
          same.stride = 1;
          x = b.conv("made", b.activate(b.batch_norm("norm2", x), activation), same);
          same.bias = true;
          return b.max_pool(b.batch_norm("norm4", b.relu(b.conv("masked", b.batch_norm("norm3", x), same))),
                            4, 4, 0, false);
        },
        input};
  };
  const std::vector<OpCase> rows{
      chain({2, 43, 29, 9}, {9, 3, 1, 1}, Activation::gelu),
      chain({2, 23, 21, 130}, {.channels = 130, .kernel = 3, .pad = 1, .groups = 130}, Activation::silu),
      chain({2, 37, 30, 70}, {.channels = 70, .kernel = 5, .stride = 2, .pad = 2, .groups = 70},
            Activation::silu),
      chain({2, 30, 31, 70}, {.channels = 70, .kernel = 4, .stride = 3, .pad = 1, .groups = 70},
            Activation::silu),
      {.name = "a frozen input",
       .layers =
           [](GraphBuilder& b, Value x) {
             b.begin_stage("trained");
             return b.max_pool(b.batch_norm("norm", b.conv("conv", x, {33, 7, 2, 3})), 4, 4, 0, false);
           },
       .input = {2, 61, 50, 3},
       .frozen_stages = 1}};
  for (const int threads : {1, 8}) {
    for (const OpCase& row : rows) {
      SCOPED_TRACE(fmt::format("{} on {} threads", row.name, threads));
      compare_with_reference(row, *make_cpu_device(threads));
    }
  }
}

TEST(CpuSweeps, MultiplyMatricesInEveryOrientation) {
  SKIP_WITHOUT("cpu");
  std::vector<OpCase> rows;
  for (const auto& [count, heads, m, k, n] :
       {std::array{2, 3, 65, 16, 65}, {1, 1, 197, 70, 133}, {1, 2, 1, 1, 1}, {5, 1, 7, 3, 30}}) {
    for (int form = 0; form < 6; ++form) {
      const bool transposes_a = form % 3 == 1, transposes_b = form % 3 == 2;
      Layout layout(form % 2 == 0);
      const auto matrices = [&, count = count, heads = heads](int height, int width, bool transposed) {
        return layout.take({count, 1, transposed ? width : height, heads * (transposed ? height : width)});
      };
      const op::MatMul product{matrices(m, k, transposes_a),
                               matrices(k, n, transposes_b),
                               matrices(m, n, false),
                               heads,
                               transposes_a,
                               transposes_b,
                               form < 3 ? 1 : 0.3F,
                               form >= 3};
      rows.push_back(layout.case_of(fmt::format("{}x{}x{} in form {}", m, k, n, form), {product}));
    }
  }
  sweep_cpu(rows);
}

TEST(CpuSweeps, TakePixelsOfEveryWidth) {
  SKIP_WITHOUT("cpu");
  std::vector<OpCase> rows;
  for (const int width : {1, 2, 3, 4, 7, 8, 9, 16, 17, 31, 197}) {
    for (const bool is_plain : {false, true}) {
      Layout layout(!is_plain);
      const int groups = is_plain ? 1 : 3;
      const Shape shape{3, 5, 7, width * groups};
      const View x = layout.take(shape), y = layout.take(shape), dy = layout.take(shape),
                 dx = layout.take(shape);
      const View moments = layout.take({shape.n, shape.h, shape.w, 2});
      const auto parameter = [&] { return is_plain ? View{} : layout.dense(vector_shape(shape.c)); };
      const View gamma = parameter(), beta = parameter(), dgamma = parameter(), dbeta = parameter();
      // The first run stays empty, and the second has two sources.
      op::Gather::Table table{width, {0, 0}, {0}};
      for (int run = shape.h * shape.w * groups - 1; run > 0; --run) {
        table.sources.push_back(run);
        table.starts.push_back(static_cast<int32_t>(table.sources.size()));
      }
      rows.push_back(
          layout.case_of(fmt::format("width {}", width),
                         {op::Softmax{x, y, groups}, op::SoftmaxBackward{y, dy, dx, groups, !is_plain},
                          op::LayerNorm{x, gamma, beta, y, moments, 0.01F},
                          op::LayerNormBackward{x, gamma, moments, dy, dx, dgamma, dbeta, !is_plain},
                          op::Map{x, dy, dx, {0}, !is_plain},
                          op::Gather{x, y, std::make_shared<op::Gather::Table>(table), !is_plain}}));
    }
  }
  sweep_cpu(rows);
}

/// What a device makes of these values, with an op from x to y.
std::vector<float> outputs_of(Device& device, const std::vector<float>& values,
                              const std::function<Op(const View& x, const View& y)>& make) {
  const View x = View::floats(Space::arena, 0, std::ssize(values));
  const View y = View::floats(Space::arena, std::ssize(values), std::ssize(values));
  Memory memory(device);
  memory.allocate(Space::arena, 2 * x.extent());
  memory.upload(x, bytes_of(values));
  device.prepare(make(x, y), memory)();
  return memory.download<float>(y);
}

TEST(CpuSweeps, ApplyFunctionsToFloatsOfEverySize) {
  SKIP_WITHOUT("cpu");
  const std::vector<std::string> names = function_names();
  const auto reference = make_device("reference_fused");
  for (int index = 0; index + kActivations.size() < names.size(); ++index) {
    const std::string& name = names[index + kActivations.size()];
    // The exponential and the logarithm, of which the others are made, are also checked where they are tiny.
    const bool is_basic = name == "exp" || name == "log";
    std::vector<float> values{0, 88.7F, 88.8F, 1e18F, -1e18F, 1e-30F};
    if (is_basic) values.insert(values.end(), {INFINITY, -INFINITY, 3e38F, -3e38F, 1e-42F});
    for (int step = -1500; step <= 1500; ++step) values.push_back(std::sinh(static_cast<float>(step) / 250));
    const auto map = [&](const View& x, const View& y) { return op::Map{x, {}, y, {index, -0.5F, 1.5F}}; };
    const std::vector<float> want = outputs_of(*reference, values, map);
    on_every_instruction_set([&](Device& device) {
      EXPECT_TRUE(std::isnan(outputs_of(device, {NAN}, map).front())) << name;
      const std::vector<float> got = outputs_of(device, values, map);
      for (size_t i = 0; i < values.size(); ++i) {
        if (got[i] == want[i] || (std::isnan(got[i]) && std::isnan(want[i]))) continue;
        ASSERT_TRUE(std::isfinite(want[i])) << name << " of " << values[i] << " is " << got[i];

        // Mish loses e^x beside 1 from x = -16.6 down, where its value is 1e-6.
        ASSERT_NEAR(got[i], want[i], 5e-7 * std::abs(want[i]) + (is_basic ? 2e-38 : 1.1e-6))
            << name << " of " << values[i];
      }
    });
  }
}

TEST(CpuSweeps, KeepMasksAndDivergenceThroughSoftmax) {
  SKIP_WITHOUT("cpu");
  on_every_instruction_set([](Device& device) {
    const auto softmax = [](const View& x, const View& y) { return op::Softmax{x, y}; };
    std::vector<float> scores(21, -INFINITY), shares(21, 0);
    scores[2] = scores[20] = 1e6F;
    shares[2] = shares[20] = 0.5F;
    EXPECT_EQ(outputs_of(device, scores, softmax), shares);
    scores[9] = NAN;
    EXPECT_TRUE(std::isnan(outputs_of(device, scores, softmax)[2]));
  });
}

TEST_P(Ops, MatchesReferenceOn_gpu) {
  SKIP_WITHOUT(GetParam().bfloat16 ? "gpu_bfloat16" : "gpu");
  compare_with_reference(GetParam(), *make_device("gpu"));
  if (!cards_are_simulated()) return;
  // Now these small tensors outgrow a grid, as real ones do a real card's.
  reschedule_cards(1, 1);
  compare_with_reference(GetParam(), *make_device("gpu"));
}

// TF32 keeps ten bits of each input.
constexpr double kTf32Tolerance = 5e-3;

TEST_P(Ops, MatchesReferenceOn_gpu_tf32) {
  SKIP_WITHOUT(GetParam().bfloat16 ? "gpu_bfloat16" : "gpu");
  compare_with_reference(GetParam(), *make_device("gpu_tf32"), kTf32Tolerance);
}

// cuDNN picks other engines at a real size than for the table's small rows.
TEST(FullSizeOps, MatchReferenceOn_gpu_tf32) {
  SKIP_WITHOUT("gpu");
  for (OpCase row : op_cases()) {
    if (row.name != "projecting_unit" && row.name != "dense_block") continue;
    row.input = {cards_are_simulated() ? 4 : 128, 32, 32, 16};
    compare_with_reference(row, *make_device("gpu_tf32"), kTf32Tolerance);
  }
}

TEST_P(LayerGradients, MatchFiniteDifferences) {
  check_finite_differences(GetParam(), *make_device("reference"));
  check_finite_differences(GetParam(), *make_device("reference_fused"));
}

// Finite differences drown in bfloat16's rounding, so its plans are checked against those in float32.
TEST(Bfloat16Plans, GiveNearlyTheGradientOfFloat32) {
  for (OpCase row : op_cases()) {
    for (const char* name : {"reference", "reference_fused"}) {
      if (!row.training || !row.name.ends_with("_bfloat16")) continue;
      const auto device = make_device(name);
      std::vector<std::vector<float>> gradients;
      for (const bool bfloat16 : {false, true}) {
        Memory memory(*device);
        row.bfloat16 = bfloat16;
        Executable(set_up(row, memory), memory).launch();
        gradients.push_back(memory.download<float>(memory.whole(Space::gradients)));
      }
      double error = 0;
      double size = 0;
      for (size_t i = 0; i < gradients[0].size(); ++i) {
        error += std::pow(gradients[1][i] - gradients[0][i], 2);
        size += std::pow(gradients[0][i], 2);
      }
      // A flipped ReLU or maximum changes its whole share, and eight bits flip some in a thousand.
      EXPECT_LT(std::sqrt(error / size), 0.1) << row.name << " on " << name;
      EXPECT_GT(std::sqrt(error / size), 1e-4) << row.name << " on " << name;
    }
  }
}

TEST(OpCases, CoverEveryOp) {
  std::set<size_t> seen;
  for (const auto& device : {make_device("reference"), make_device("reference_fused")}) {
    for (const OpCase& row : op_cases()) {
      Memory memory(*device);
      for (const Op& op : set_up(row, memory)) seen.insert(op.index());
    }
  }
  EXPECT_EQ(seen.size(), std::variant_size_v<Op>);
}

std::vector<OpCase> cpu_cases() {
  std::vector<OpCase> cases = op_cases();
  std::erase_if(cases, [](const OpCase& row) { return !row.is_for_cpu; });
  return cases;
}

std::vector<OpCase> differentiable_cases() {
  std::vector<OpCase> cases = op_cases();
  std::erase_if(cases, [](const OpCase& row) { return !row.layers || !row.training || row.bfloat16; });
  return cases;
}

INSTANTIATE_TEST_SUITE_P(Table, Ops, ::testing::ValuesIn(op_cases()), ::testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Table, CpuOps, ::testing::ValuesIn(cpu_cases()),
                         ::testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Table, LayerGradients, ::testing::ValuesIn(differentiable_cases()),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace trainctl::testing
