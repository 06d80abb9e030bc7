#include <gmock/gmock.h>

#include "lib/backend/operands.h"
#include "lib/plan/verify.h"
#include "models/zoo.h"
#include "tests/support/sandbox.h"

namespace trainctl::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

Program resnet_program(const std::string& network, Target target) {
  return plan(build_model({network}), {.batch = 128, .target = target});
}

TEST(Plan, BucketsTileTheFlatBufferAndStartBeforeBackwardEnds) {
  const Graph graph = build_model({"resnet110"});
  const Program program = resnet_program("resnet110", kCudaTarget);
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
  EXPECT_NEAR(resnet_program("resnet110", kCpuTarget).arena_bytes / kMapOfEachUnit, 2, 0.1);
  EXPECT_NEAR(resnet_program("resnet110", kCudaTarget).arena_bytes / kMapOfEachUnit, 4, 0.1);
}

TEST(Verifier, CatchesAMissingOp) {
  Program program = resnet_program("resnet8", kCudaTarget);
  program.segments[0].ops.erase(program.segments[0].ops.begin() + 2);
  EXPECT_THAT([&] { verify(program); }, ThrowsMessage<Error>(HasSubstr("reads a stale tensor")));
}

TEST(Verifier, CatchesLiveTensorsThatShareMemory) {
  Program program = resnet_program("resnet8", kCudaTarget);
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
  Program program = resnet_program("resnet20", kCudaTarget);
  program.segments[1].ops.insert(program.segments[1].ops.begin(), program.segments[0].ops.back());
  program.segments[0].ops.pop_back();
  EXPECT_THAT([&] { verify(program); }, ThrowsMessage<Error>(HasSubstr("bucket")));
}

}  // namespace
}  // namespace trainctl::testing
