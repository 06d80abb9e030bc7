#include "lib/engine/backend/cuda/cudnn_plans.h"

#include <set>

#include "lib/engine/backend/cuda/engine_cache.h"
#include "lib/engine/backend/cuda/engine_vote.h"
#include "lib/engine/backend/operands.h"
#include "lib/engine/plan/program.h"
#include "lib/training/check/op_cases.h"
#include "models/zoo.h"
#include "tests/support/backends.h"
#include "tests/support/sandbox.h"

namespace trainctl::testing {
namespace {

/// Builds a real execution plan, for an H100 that is only described, for each distinct convolution.
size_t plan_convolutions(const std::vector<Op>& ops, const CudaOptions& options) {
  const cuda::Planner planner(read_text(fixture("h100-deviceprop.json")), options);
  std::set<std::vector<int64_t>> planned;
  for (const Op& op : ops) {
    if (!name_of(op).starts_with("Conv")) continue;
    const auto conv = cuda::Convolution::of(op);
    if (!planned.insert(conv.signature()).second) continue;
    const auto offers_one = [&](cudnnBackendHeurMode_t mode) {
      const std::vector<cuda::Suggestion> listed = planner.suggestions(conv, mode);
      return std::any_of(listed.begin(), listed.end(),
                         [&](const auto& s) { return planner.build(s).has_value(); });
    };
    EXPECT_TRUE(std::any_of(cuda::kHeuristics.begin(), cuda::kHeuristics.end(), offers_one))
        << ::testing::PrintToString(conv.signature());
  }
  return planned.size();
}

size_t plan_convolutions(const ModelSpec& spec, int batch, const CudaOptions& options,
                         bool bfloat16 = false) {
  std::vector<Op> ops;
  for (const bool training : {true, false}) {
    for (const Segment& segment :
         plan(build_model(spec),
              {.training = training, .batch = batch, .target = kCudaTarget, .bfloat16 = bfloat16})
             .segments) {
      ops.insert(ops.end(), segment.ops.begin(), segment.ops.end());
    }
  }
  return plan_convolutions(ops, options);
}

// Nine shapes (the stem, three of stride 1, four of stride 2, the classifier) in three directions, less the
// gradient of the image.
TEST(CudnnPlans, EveryConvolutionOfResNet110HasOne) {
  EXPECT_EQ(plan_convolutions({"resnet110"}, 128, {}), 26);
}

TEST(CudnnPlans, AlsoWhenExactAndRepeatable) {
  EXPECT_EQ(plan_convolutions({"resnet110"}, 128, {.allow_tf32 = false, .deterministic = true}), 26);
}

TEST(CudnnPlans, AlsoInBfloat16) {
  EXPECT_EQ(plan_convolutions({"resnet110"}, 128, {.deterministic = true}, true), 26);
  for (const ModelSpec& spec :
       {ModelSpec{"densenet40"}, {"squeezenet1.0", 1000, kLargeImage}, {"resnet50", 1000, kLargeImage}})
    EXPECT_GT(plan_convolutions(spec, 32, {}, true), 50) << spec.network;
}

TEST(CudnnPlans, AnEnginesNumberAndSettingsNameOneEntryOfItsList) {
  const cuda::Planner planner(read_text(fixture("h100-deviceprop.json")), {});
  const View x = View::dense(Space::arena, 0, {128, 32, 32, 16});
  const cuda::Convolution conv{
      .x = x, .w = View::dense(Space::weights, 0, {16, 3, 3, 16}), .y = x, .window = {3, 3, 1, 1}};
  const std::vector<cuda::Suggestion> listed = planner.suggestions(conv, cuda::kHeuristics[0]);
  const Sandbox box;
  std::set<std::string> names;
  for (const cuda::Suggestion& suggestion : listed) {
    cuda::EngineCache(box / "engines", "one GPU").keep(conv, {0, suggestion.engine});
    names.insert(cuda::EngineCache(box / "engines", "one GPU").find(conv).value().engine.name());
  }
  EXPECT_GT(listed.size(), 10);
  EXPECT_EQ(names.size(), listed.size());
  EXPECT_FALSE(cuda::EngineCache(box / "engines", "another GPU").find(conv));
}

TEST(CudnnPlans, TheOtherFamiliesHaveThem) {
  for (const ModelSpec& spec :
       {ModelSpec{"densenet40"}, {"squeezenet1.0", 1000, kLargeImage}, {"resnet50", 1000, kLargeImage}}) {
    EXPECT_GT(plan_convolutions(spec, 32, {}), 50) << spec.network;
  }
}

TEST(CudnnPlans, PatchesTokensGroupsAndOblongKernelsHaveThemAtFullSize) {
  for (const int patch : {4, 14, 16, 32}) {
    GraphBuilder b(kLargeImage);
    Value x = b.conv("patches", GraphBuilder::input(), {384, patch, patch});
    x = b.conv("groups", x, {.channels = 96, .kernel = 3, .pad = 1, .groups = 8});
    for (const Window window : {Window{1, 7}, Window{3, 1}}) {
      const int weight = b.add_parameter({fmt::format("oblong{}", window.h), {96, 96, window.h, window.w}});
      x = b.append({.kind = NodeKind::conv, .inputs = {x}, .window = window, .weight = weight});
    }
    x = b.linear("tokens", b.reshape(x, {1, 1, b.shape(x).h * b.shape(x).w, 96}), 288);
    const Graph graph = b.finish(b.linear("fc", b.global_mean(x), 1000));
    for (const bool bfloat16 : {false, true}) {
      const std::vector<Op> ops =
          plan(graph, {.batch = 128, .target = kCudaTarget, .bfloat16 = bfloat16}).ops();
      // Six layers in three directions, less the gradient of the image.
      EXPECT_GE(plan_convolutions(ops, {}), 17);
      EXPECT_GE(plan_convolutions(ops, {.allow_tf32 = false, .deterministic = true}), 17);
    }
  }
}

/// The votes on ResNet-50's distinct convolutions, in which all plans that fit and are `usable` agree.
std::vector<cuda::EngineVote> votes_on_resnet50(bool bfloat16, const CudaOptions& options, size_t wanted,
                                                const std::function<bool(int place)>& usable) {
  const std::string description = read_text(fixture("h100-deviceprop.json"));
  const cuda::Planner planner(description, options);
  const size_t limit = cuda::workspace_limit(nlohmann::json::parse(description).at("totalGlobalMem"));
  const Graph graph = build_model({"resnet50", 1000, kLargeImage});
  std::set<std::vector<int64_t>> seen;
  std::vector<cuda::EngineVote> votes;
  for (const Op& op : plan(graph, {.batch = 256, .target = kCudaTarget, .bfloat16 = bfloat16}).ops()) {
    if (!name_of(op).starts_with("Conv")) continue;
    const auto conv = cuda::Convolution::of(op);
    if (!seen.insert(conv.signature()).second) continue;
    int place = 0;
    votes.emplace_back(planner, conv, wanted, 0.01, [&](const cuda::ExecutionPlan& tried) {
      return usable(place++) && tried.workspace_bytes <= limit ? std::optional(cuda::Sketch{{1}})
                                                               : std::nullopt;
    });
  }
  return votes;
}

TEST(CudnnPlans, ADeterministicResNet50NeedsNoFallbackEngineOnAnH100) {
  for (const bool bfloat16 : {false, true}) {
    for (const auto& vote :
         votes_on_resnet50(bfloat16, {.deterministic = true}, 1, [](int) { return true; })) {
      ASSERT_EQ(vote.voters().size(), 2);
      EXPECT_EQ(vote.voters().front().heuristic, 0);
    }
  }
}

TEST(CudnnPlans, ResNet50IsMostlyConfirmedFromTheFirstListOnAnH100) {
  const auto votes = votes_on_resnet50(true, {}, 10, [](int) { return true; });
  int by_fallback = 0;
  for (const cuda::EngineVote& vote : votes) {
    ASSERT_TRUE(vote.is_confirmed());
    EXPECT_LE(vote.voters().size(), 11);
    by_fallback += vote.voters().back().heuristic > 0 ? 1 : 0;
  }
  // With cuDNN 9.19, the first list has only one engine for 17 of the 71.
  EXPECT_LT(by_fallback, std::ssize(votes) / 2) << by_fallback << " of " << votes.size();
}

TEST(CudnnPlans, PlansThatCannotBeUsedDoNotCountAmongTheTen) {
  const auto votes = votes_on_resnet50(true, {}, 10, [](int place) { return place >= 10; });
  const auto has_ten = [](const auto& vote) {
    return vote.voters().size() >= 10 && vote.voters()[9].heuristic == 0;
  };
  // A few lists have fewer than twenty plans.
  EXPECT_GT(std::count_if(votes.begin(), votes.end(), has_ten), std::ssize(votes) * 3 / 4);
}

TEST(CudnnPlans, EveryOpCaseHasThem) {
  std::vector<Op> ops;
  const auto device = make_device("reference");
  for (const OpCase& row : op_cases()) {
    Memory memory(*device);
    for (const Op& op : set_up(row, memory)) ops.push_back(op);
  }
  EXPECT_GT(plan_convolutions(ops, {.allow_tf32 = false}), 100);
}

TEST(CudnnPlans, AFusedConvolutionIsRejected) {
  EXPECT_THROW(cuda::Convolution::of(op::ConvForward{.moments = op::Moments{}}), Error);
}

// cuDNN gives back only a pack's workspace. The simulated cards check the operands' addresses.
TEST(CudnnPlans, AVariantPackIsFinalizedWithItsWorkspace) {
  const auto workspace_of = [](const cuda::Descriptor& pack) {
    int64_t count = 0;
    void* workspace = nullptr;
    const cudnnStatus_t status =
        cudnnBackendGetAttribute(pack.get(), CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, 1,
                                 &count, static_cast<void*>(&workspace));
    return status == CUDNN_STATUS_SUCCESS ? workspace : nullptr;
  };
  alignas(16) std::array<float, 16> memory{};
  EXPECT_EQ(workspace_of(cuda::variant_pack(&memory[0], &memory[4], &memory[8], &memory[12])), &memory[12]);
}

}  // namespace
}  // namespace trainctl::testing
