#include "lib/backend/lanes.h"

#include <deque>
#include <utility>

#include "lib/backend/cuda/kernels.h"
#include "lib/backend/operands.h"
#include "models/zoo.h"
#include "tests/backend/op_cases.h"
#include "tests/support/backends.h"

// The GPU's two streams and its graphs, checked without one.
namespace trainctl::testing {
namespace {

/// Work aside runs as late as the joins allow, which is when a missing one does most harm.
class PretendLanes final : public Lanes {
 public:
  Kernel prepare(const Op& op, const Memory& memory, bool aside) override {
    EXPECT_FALSE(recording_) << "preparing allocates";
    Kernel kernel = runs_kernels ? memory.device().prepare(op, memory) : Kernel([] {});
    return [this, aside, kernel] {
      ++host_launches;
      submit([this, aside, kernel] {
        if (aside) return waiting_.push_back(kernel);
        overlapped += waiting_.empty() ? 0 : 1;
        kernel();
      });
    };
  }

  void fork() override {}
  void mark(size_t name) override {
    submit([this, name] { marks_[name] = done_ + waiting_.size(); });
  }
  void join(size_t name) override {
    submit([this, name] {
      for (; done_ < marks_.at(name) && (honours_joins || name + 1 == asides); ++done_, waiting_.pop_front())
        waiting_.front()();
    });
  }

  Kernel capture(const Kernel& work) override {
    ++captures;
    recording_.emplace();
    work();
    return [this, graph = in_sequence(*std::exchange(recording_, std::nullopt))] {
      ++host_launches;
      graph();
      EXPECT_TRUE(waiting_.empty()) << "a capture must end with the lanes joined";
    };
  }
  int generation() const override { return moves; }

  bool runs_kernels = true;
  bool honours_joins = true;  // If not, only the last one, which follows this many ops aside.
  size_t asides = 0;
  int moves = 0, captures = 0, host_launches = 0, overlapped = 0;

 private:
  void submit(const Kernel& work) { recording_ ? recording_->push_back(work) : work(); }

  std::optional<std::vector<Kernel>> recording_;
  std::deque<Kernel> waiting_;
  std::map<size_t, size_t> marks_;
  size_t done_ = 0;
};

bool gives_the_gradient_of_one_lane(const OpCase& row, bool honours_joins) {
  const auto device = make_device("cuda_on_host");
  Memory memory(*device);
  const std::vector<Op> ops = set_up(row, memory);
  Executable(ops, memory).launch();
  const View gradients = memory.whole(Space::gradients);
  const auto expected = memory.download<float>(gradients);
  const auto lanes = std::make_shared<PretendLanes>();
  lanes->honours_joins = honours_joins;
  lanes->asides = std::count_if(ops.begin(), ops.end(), is_weight_gradient);
  const Kernel step = prepare_on_lanes(lanes, ops, memory);
  bool same = true;
  for (int launch = 0; launch < 3; ++launch) {
    memory.upload(gradients, Bytes(gradients.extent()));
    step();
    same = same && memory.download<float>(gradients) == expected;
  }
  return same;
}

TEST(Lanes, WeightGradientsAsideChangeNoBitAndWithoutTheJoinsTheyDo) {
  int broken = 0;
  for (const OpCase& row : op_cases()) {
    if (!row.layers || !row.training || row.name.starts_with("conv")) continue;
    EXPECT_TRUE(gives_the_gradient_of_one_lane(row, true)) << row.name;
    if (broken == 0) broken += gives_the_gradient_of_one_lane(row, false) ? 0 : 1;
  }
  EXPECT_EQ(broken, 1);
}

TEST(Lanes, AStepOfResNet110IsAGraphABucketAndIsCapturedOnce) {
  const Program program =
      plan(build_model({"resnet110"}), {.batch = 128, .target = kCudaTarget, .resident_images = 60000});
  // All that the host sends for a step is a few numbers an example.
  EXPECT_EQ(program.input_bytes, 128 * sizeof(ExampleInfo));
  const auto device = make_device("reference");
  const Memory memory(*device);
  int overlapped = 0;
  size_t ops = 0;
  for (const Segment& segment : program.segments) {
    const auto own = std::make_shared<PretendLanes>();
    own->runs_kernels = false;
    const Kernel launch = prepare_on_lanes(own, segment.ops, memory);
    launch();
    EXPECT_EQ(own->captures, 0) << "the first launch warms up";
    overlapped += own->overlapped;
    ops += segment.ops.size();
    launch();
    own->host_launches = 0;
    for (int step = 0; step < 5; ++step) launch();
    EXPECT_EQ(own->host_launches, 5);
    EXPECT_EQ(own->captures, 1);
    ++own->moves;
    launch();
    launch();
    EXPECT_EQ(own->captures, 2) << "memory has moved";
  }
  EXPECT_LE(program.segments.size(), 8);
  // A layer is a convolution in three directions, two ops for BatchNorm and two for its gradient.
  EXPECT_LT(ops, 112 * 7 + 15);
  // Three ops follow each weight gradient, unless a bucket ends there.
  EXPECT_GT(overlapped, 3 * (108 - 8));
}

struct CountingLauncher {
  int kernels = 0;

  Kernel count(int more) {
    kernels += more;
    return [] {};
  }
  template <class T>
  T* table(const std::vector<T>& /*values*/) {
    return nullptr;
  }
  Kernel each(auto...) { return count(1); }
  Kernel columns(auto...) { return count(1); }
  Kernel sum_columns(auto...) { return count(2); }
};

TEST(GpuPlan, KernelsAndBytesOfAStepAreWhatItsLayersNeed) {
  // A layer is three convolutions and six kernels for BatchNorm. DenseNet also recomputes and aligns.
  // In bfloat16 each filter's gradient is widened, and DenseNet's 12 channels are never aligned.
  struct Budget {
    const char* network;
    int kernels, more_in_bfloat16;
  };
  for (const Budget& row : {Budget{"resnet110", 112 * 9, 115}, {"densenet100", 100 * 11, 200}}) {
    const Graph graph = build_model({row.network});
    std::vector<double> bytes;
    for (const bool bfloat16 : {false, true}) {
      Program program = plan(graph, {.batch = 32, .target = kCudaTarget, .bfloat16 = bfloat16});
      const auto device = make_device("reference");
      Memory memory(*device);
      allocate_for(memory, graph, {&program});
      CountingLauncher launcher;
      bytes.push_back(0);
      for (Segment& segment : program.segments) {
        for (Op& op : segment.ops) {
          if (!cuda::prepare_own_kernel(launcher, op, memory)) ++launcher.kernels;
          for (const Operand& operand : operands_of(op))
            bytes.back() += static_cast<double>(operand.view->shape.elements() * size_of(operand.view->type));
        }
      }
      EXPECT_LE(launcher.kernels, row.kernels + (bfloat16 ? row.more_in_bfloat16 : 0)) << row.network;
    }
    EXPECT_LT(bytes[1] / bytes[0], 0.55) << row.network;
  }
}

TEST(Lanes, GraphsOnTwoStreamsChangeNoBitOn_gpu) {
  SKIP_WITHOUT("gpu");
  for (const OpCase& row : op_cases()) {
    if (!row.layers || !row.training) continue;
    const auto device = make_device("gpu");
    Memory memory(*device);
    const std::vector<Op> ops = set_up(row, memory);
    const Executable step(ops, memory);
    for (const Op& op : ops) device->prepare(op, memory)();
    const View gradients = memory.whole(Space::gradients);
    const auto expected = memory.download<float>(gradients);
    for (int launch = 0; launch < 4; ++launch) {
      memory.upload(gradients, Bytes(gradients.extent()));
      step.launch();
      EXPECT_TRUE(memory.download<float>(gradients) == expected) << row.name << ", launch " << launch;
    }
  }
}

}  // namespace
}  // namespace trainctl::testing
