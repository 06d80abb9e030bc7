#include <gmock/gmock.h>

#include "lib/base/core/random.h"
#include "lib/engine/backend/operands.h"
#include "lib/engine/backend/ref/ref_device.h"
#include "lib/engine/plan/verify.h"
#include "lib/training/replica/footprint.h"
#include "models/zoo.h"
#include "tests/support/sandbox.h"

namespace trainctl::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

Program program_of(const std::string& network, Target target) {
  return plan(build_model({network}), {.batch = 128, .target = target});
}

// tools/check-memory measures the CPU's estimate. These hold what needs no measurement.
TEST(Footprint, AGpuIsChargedForItsOwnBuffersAlone) {
  constexpr double kWeights = 25'557'032 * 4.0;  // torchvision's count.
  const Graph graph = build_model({.network = "resnet50", .classes = 1000, .image = {1, 224, 224, 3}});
  PlanOptions options{.batch = 2, .target = kCudaTarget};
  const auto copies = [&](const JobDemands& demands) {
    return static_cast<double>(planned_bytes(graph, options, 1, demands) - plan(graph, options).arena_bytes) /
           kWeights;
  };
  EXPECT_NEAR(copies({}), 3, 0.05);  // Weights, gradients and momentum.
  EXPECT_NEAR(copies({.threads = 16, .workers = 4, .servers = 2}), 3, 0.05);
  EXPECT_NEAR(copies({.optimizer_buffers = 2, .codec_buffers = 1}), 5, 0.05);
  options.passes = 2;
  EXPECT_NEAR(copies({}), 4, 0.05);
}

TEST(Footprint, WhatARefusalSuggestsIsAccepted) {
  const Graph graph = build_model({.network = "resnet18", .classes = 1000, .image = {1, 224, 224, 3}});
  constexpr int kBatch = 48;
  for (const Target& target : {kCpuTarget, kCudaTarget}) {
    // Just enough for a batch of 16, and so too little for passes of 16 and the sum of their gradients.
    const size_t available = planned_bytes(graph, {.batch = 16, .target = target}) / 9 * 10 + 100;
    const std::string message =
        refusal_of([&] { check_fits(graph, {.batch = kBatch, .target = target}, available); });
    EXPECT_THAT(message, HasSubstr("--batch-size 16 would fit"));
    const int passes = std::stoi(message.substr(message.rfind(' ')));
    EXPECT_NO_THROW(
        check_fits(graph, {.batch = kBatch / passes, .target = target, .passes = passes}, available));
  }
}

TEST(Plan, BucketsTileTheFlatBufferAndStartBeforeBackwardEnds) {
  const Graph graph = build_model({"resnet110"});
  const Program program = program_of("resnet110", kCudaTarget);
  int64_t next = 0;
  int64_t parameters = 0;
  for (const Segment& segment : program.segments) {
    EXPECT_FALSE(segment.ops.empty());
    EXPECT_EQ(segment.bucket.first, next);
    next += segment.bucket.count;
    for (const op::Slice& slice : segment.bucket.slices) parameters += slice.count;
  }
  EXPECT_GT(program.segments.size(), 4);
  EXPECT_EQ(next, graph.parameters.flat_size());
  EXPECT_EQ(parameters, graph.parameters.count());
}

TEST(Plan, TheArenaHoldsLittleMoreThanBackwardNeeds) {
  // Backward needs two maps a unit, or four where the BatchNorms' outputs are kept. Stages have 18 units,
  // with maps of 8, 4 and 2 MiB.
  constexpr double kMapOfEachUnit = 18.0 * (8 + 4 + 2) * (1 << 20);
  EXPECT_NEAR(program_of("resnet110", kCpuTarget).arena_bytes / kMapOfEachUnit, 2, 0.1);
  EXPECT_NEAR(program_of("resnet110", kCudaTarget).arena_bytes / kMapOfEachUnit, 4, 0.1);
}

TEST(Plan, DenseNetCopiesNothingAndItsMemoryGrowsLinearly) {
  for (const Target target : {kCpuTarget, kCudaTarget}) {
    const auto arena = [&](const char* network) {
      return static_cast<double>(program_of(network, target).arena_bytes);
    };
    EXPECT_NEAR((arena("densenet292") - arena("densenet196")) / (arena("densenet196") - arena("densenet100")),
                1, 0.05);
    for (const Segment& segment : program_of("densenet100", target).segments) {
      for (const Op& op : segment.ops) {
        // For tensor cores, a layer's 12 new channels may go through an aligned copy, and so may a
        // transition's and the classifier's.
        const auto* copy = std::get_if<op::Pointwise>(&op);
        EXPECT_TRUE(copy == nullptr || copy->bias ||
                    (target.has_tensor_cores &&
                     (copy->x.shape.c <= 12 || copy->x.shape.c == 150 || copy->x.shape.h == 1)));
      }
    }
  }
}

TEST(Plan, TensorCoresGetAlignedOperandsOfOneType) {
  for (const bool bfloat16 : {false, true}) {
    for (const char* network : {"densenet100", "squeezenet1.0", "resnet20"}) {
      for (Segment& segment :
           plan(build_model({network}), {.batch = 2, .target = kCudaTarget, .bfloat16 = bfloat16}).segments) {
        for (Op& op : segment.ops) {
          for (const Operand& operand :
               name_of(op).starts_with("Conv") ? operands_of(op) : std::vector<Operand>{}) {
            const View& view = *operand.view;
            EXPECT_EQ(view.type, bfloat16 ? DType::bf16 : DType::f32);
            EXPECT_EQ(
                (view.offset | view.stride * size_of(view.type) | view.shape.c * size_of(view.type)) % 16, 0);
          }
        }
      }
    }
  }
}

/// What ops other than convolutions read and write of an image's activations and their gradients.
double own_bytes_an_image(const std::string& network, PlanOptions options) {
  options.batch = 8;
  options.target = kCudaTarget;
  double bytes = 0;
  for (Op& op : plan(build_model({network}), options).ops()) {
    for (const auto& [view, access] :
         name_of(op).starts_with("Conv") ? std::vector<Operand>{} : operands_of(op)) {
      if (view->space == Space::arena && view->shape.n == options.batch)
        bytes += static_cast<double>(view->shape.elements() * size_of(view->type)) *
                 (access == Access::modify || access == Access::add ? 2 : 1);
    }
  }
  return bytes / options.batch;
}

TEST(Plan, AGpuPassesOverEachTensorAsSeldomAsItsLayersAllow) {
  // DenseNet-BC-100's blocks have 16 layers, on 32, 16 and 8 pixels square, and start from 24, 108 and 150
  // channels.
  double concatenations = 0;
  double bottlenecks = 0;
  for (const auto& [side, first] : {std::pair{32, 24}, {16, 108}, {8, 150}}) {
    for (int layer = 0; layer <= 16; ++layer)
      concatenations += sizeof(float) * side * side * (first + 12 * layer);
    bottlenecks += sizeof(float) * side * side * 48 * 16;
  }
  // Two passes normalize and four differentiate. A bottleneck takes eight, and its 12 new channels four.
  const double kept = own_bytes_an_image("densenet100", {.keeps_normalized = true});
  EXPECT_NEAR(kept / (6 * concatenations + 9 * bottlenecks), 1, 0.03);
  EXPECT_NEAR(own_bytes_an_image("densenet100", {}) / (kept + 2 * concatenations), 1, 0.01);
  for (const char* network : {"resnet110", "densenet100"})
    EXPECT_LT(own_bytes_an_image(network, {.bfloat16 = true}) / own_bytes_an_image(network, {}), 0.55);
  for (const Op& op : program_of("resnet50", kCudaTarget).ops()) {
    const auto* pass = std::get_if<op::PointwiseBackward>(&op);
    EXPECT_TRUE(pass == nullptr || !pass->at) << "a ReLU's mask has a pass of its own";
  }
}

template <class Wanted>
int64_t largest_operand_of(const Program& program) {
  int64_t largest = 0;
  for (Op op : program.ops()) {
    if (!std::holds_alternative<Wanted>(op)) continue;
    for (const Operand& operand : operands_of(op))
      largest = std::max(largest, operand.view->shape.elements());
  }
  return largest;
}

TEST(Plan, TheWidestTensorsTakeNoPassOfTheirOwn) {
  const auto planned = [](const char* network, const Target& target = kCpuTarget) {
    return plan(build_model({network, 10, {1, 224, 224, 3}}), {.batch = 1, .target = target});
  };
  // Only the 96 channels at 112 pixels are larger, and only squeeze-and-excite needs a BatchNorm's output
  // stored.
  const Program efficient = planned("efficientnet_b0");
  EXPECT_EQ(largest_operand_of<op::Normalize>(efficient), 144 * 56 * 56);
  EXPECT_EQ(largest_operand_of<op::Map>(efficient), 1152);
  EXPECT_EQ(largest_operand_of<op::Moments>(efficient), 0);
  // GELU's 160 channels go into the convolution after it, which leaves the residual sums of 40.
  EXPECT_LE(largest_operand_of<op::Pointwise>(planned("convnext_atto")), 40 * 56 * 56);
  // The stem's 96 channels at 109 pixels are pooled before their ReLU.
  EXPECT_EQ(largest_operand_of<op::PointwiseBackward>(planned("squeezenet1.0", kCudaTarget)), 128 * 54 * 54);
}

TEST(Plan, ALateStepSparesWhatOnlyEarlyParametersNeed) {
  const Graph graph = build_model({.network = "airbench", .width = 0.125});
  const Parameter& bias = *std::ranges::find(graph.parameters.entries(), true, &Parameter::ends_early);
  for (const Target& target : {kCpuTarget, kCudaTarget}) {
    const Program early = plan(graph, {.batch = 2, .target = target});
    const Program late = plan(graph, {.batch = 2, .target = target, .is_late = true});
    EXPECT_GT(largest_operand_of<op::PointwiseBackward>(early), 0);
    EXPECT_EQ(largest_operand_of<op::PointwiseBackward>(late), 0);
    EXPECT_LE(late.arena_bytes, early.arena_bytes);

    const auto device = make_reference_device(target);
    Memory memory(*device);
    allocate_for(memory, graph, {&early, &late});
    std::vector<float> weights(graph.parameters.flat_size());
    std::vector<uint8_t> images(early.images.extent());
    Random random(1);
    for (float& weight : weights) weight = random.uniform(-0.3F, 0.3F);
    for (uint8_t& value : images) value = static_cast<uint8_t>(random.next());
    memory.upload(memory.whole(Space::weights), bytes_of(weights));
    memory.upload(early.images, bytes_of(images));
    memory.upload(early.examples, bytes_of(std::vector<ExampleInfo>{{.label = 1}, {.label = 4}}));
    const auto gradients_of = [&](const Program& program) {
      Executable(program.ops(), memory).launch();
      return memory.download<float>(memory.whole(Space::gradients));
    };
    std::vector<float> want = gradients_of(early);
    EXPECT_NE(want[bias.offset], 0);
    std::fill_n(want.begin() + bias.offset, bias.count(), 0.0F);
    EXPECT_TRUE(gradients_of(late) == want);
  }
}

TEST(Plan, InferenceFoldsBatchNormIntoConvolutions) {
  std::map<std::string_view, int> ops;
  const Program program = plan(build_model({"resnet18"}), {.training = false});
  for (const Op& op : program.segments.front().ops) ++ops[name_of(op)];
  EXPECT_EQ(ops["FoldNorm"], 20);
  EXPECT_EQ(ops["Normalize"], 0);
}

TEST(Verifier, CatchesAMissingOp) {
  Program program = program_of("resnet8", {});
  program.segments[0].ops.erase(program.segments[0].ops.begin() + 2);
  EXPECT_THAT([&] { verify(program); }, ThrowsMessage<Error>(HasSubstr("reads a stale tensor")));
}

TEST(Verifier, CatchesLiveTensorsThatShareMemory) {
  Program program = program_of("resnet8", {});
  const View victim = std::get<op::ConvForward>(program.segments[0].ops[1]).y;
  const View intruder = std::get<op::Normalize>(program.segments[0].ops[3]).y;
  for (Segment& segment : program.segments) {
    for (Op& op : segment.ops) {
      for (const Operand& operand : operands_of(op)) {
        if (*operand.view == intruder) operand.view->offset = victim.offset;
      }
    }
  }
  EXPECT_THAT([&] { verify(program); }, ThrowsMessage<Error>(HasSubstr("overwrites")));
}

TEST(Verifier, CatchesABucketReleasedTooEarly) {
  Program program = program_of("resnet20", {});
  program.segments[1].ops.insert(program.segments[1].ops.begin(), program.segments[0].ops.back());
  program.segments[0].ops.pop_back();
  EXPECT_THAT([&] { verify(program); }, ThrowsMessage<Error>(HasSubstr("bucket")));
}

}  // namespace
}  // namespace trainctl::testing
