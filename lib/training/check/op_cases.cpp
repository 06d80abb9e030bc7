#include "lib/training/check/op_cases.h"

#include <fmt/core.h>

#include "lib/base/core/random.h"
#include "lib/distributed/compress/low_rank_codec.h"
#include "lib/distributed/compress/sign_codec.h"
#include "lib/engine/backend/narrow_blocks.h"
#include "lib/engine/optim/row_sparse.h"
#include "lib/training/check/tensor_cases.h"

namespace trainctl {
namespace {

void fill(const Memory& memory, const View& view, float low, float high) {
  if (!view) return;
  Random random(view.offset + 1000003 * static_cast<uint64_t>(view.space));
  std::vector<float> values(view.extent() / sizeof(float));
  for (float& value : values) value = random.uniform(low, high);
  memory.upload(view, bytes_of(values));
}

/// Tensors that end inside a word and a vector, span several runs, and are small enough to travel plain.
Bucket awkward_bucket() {
  return {0, 12400, {{0, 10, false}, {16, 9001, true}, {9024, 1024, true, 32}, {10048, 2343, false, 33}}};
}

OpCase update_case(const std::string& name, UpdateRule rule) {
  return {.name = name, .ops = [rule](Memory& memory) {
            const Bucket bucket = awkward_bucket();
            for (const Space space : {Space::weights, Space::gradients, Space::optimizer, Space::codec}) {
              memory.allocate(space, bucket.count * sizeof(float));
              fill(memory, memory.whole(space), space == Space::codec ? 0.1F : -2, 2);
            }
            memory.allocate(Space::control, sizeof(StepControl) + 4);
            const View control = View::bytes(Space::control, 0, sizeof(StepControl));
            memory.upload(control, bytes_of_value(StepControl{0.3F, 7, 1.5F, 3, 0.2F, 900}));
            const View second = type_of(rule.kind).moments == 2 ? bucket.in(Space::codec) : View{};
            const std::array<GroupRule, 4> groups{{{1, 0}, {}, {0.25F, 3}, {1, 0, true}}};
            std::vector<op::Updated> slices;
            for (const op::Slice& slice : bucket.slices)
              slices.push_back({slice.offset, slice.count, groups.at(slices.size())});
            return std::vector<Op>{op::Update{
                bucket.in(Space::weights), bucket.in(Space::gradients), bucket.in(Space::optimizer), second,
                control, View::bytes(Space::control, sizeof(StepControl), 4), rule, slices}};
          }};
}

/// Wide, tall and square filters, of which one has more than a tile and a run, and a single column.
OpCase muon_case(const std::string& name, float clip_norm) {
  return {.name = name, .ops = [clip_norm](Memory& memory) {
            auto update = std::get<op::Update>(update_case("", {}).ops(memory).front());
            return std::vector<Op>{op::Muon{update.weights,
                                            update.gradients,
                                            update.first_moment,
                                            update.control,
                                            update.first_bad_step,
                                            {OptimizerKind::muon, 0.6F, 0, 0.4F, 0.25F, clip_norm},
                                            {{0, 9, {}, 3},
                                             {16, 8970, {}, 69},
                                             {8992, 20, {}, 20},
                                             {9024, 1015, {0.5F}, 145},
                                             {10048, 2343, {1, 1, true}, 33}}}};
          }};
}

OpCase codec_case(const std::string& name, CodecConfig config) {
  return {.name = name, .ops = [config](Memory& memory) {
            const Bucket bucket = awkward_bucket();
            Placement placement;
            SignCodecOps ops = sign_codec_ops(config, bucket, placement);
            memory.allocate(Space::gradients, bucket.count * sizeof(float));
            memory.allocate(Space::codec, placement.state_end);
            memory.allocate(Space::wire, placement.wire_end);
            for (const View& view :
                 {ops.encode.gradients, ops.encode.residuals, ops.encode.velocity, ops.decode.floats})
              fill(memory, view, -1, 1);
            fill(memory, ops.encode.levels, 1, 2);
            Random random(5);
            Bytes codes(ops.encode.codes.extent() * config.workers);
            for (std::byte& byte : codes) byte = static_cast<std::byte>(random.next());
            std::vector<Payload> payloads(config.workers);
            for (int worker = 0; worker < config.workers; ++worker)
              payloads[worker] = part_of({codes, {}}, config.format(), worker, config.workers);
            memory.upload(ops.decode.counts, add_payloads(payloads, config.format()).counts);
            // Codes are compared as bytes.
            ops.encode.codes = View::bytes(Space::wire, ops.encode.codes.offset, ops.encode.codes.extent());
            op::Encode measure = ops.encode;
            measure.measure_only = true;
            return std::vector<Op>{measure, ops.encode, ops.decode};
          }};
}

/// A device adds the workers' codes, exactly or to requantize them.
OpCase adding_case(const std::string& name, CodecConfig config) {
  return {.name = name, .is_for_cpu = false, .ops = [config](Memory& memory) {
            const Bucket bucket = awkward_bucket();
            Placement placement;
            const SignCodecOps ops = sign_codec_ops(config, bucket, placement);
            const auto bytes_in = [](const View& view) {
              return View::bytes(view.space, view.offset, view.extent());
            };
            const View codes = placement.inbox(config.workers, ops.encode.codes.shape.c);
            const View statistics = placement.wire(std::ssize(ops.blocks));
            placement.allocate(memory);
            fill(memory, memory.whole(Space::codec), 0.5F, 2);
            Random random(6);
            Bytes pushed(codes.extent());
            for (std::byte& byte : pushed) byte = static_cast<std::byte>(random.next());
            memory.upload(codes, pushed);
            const Quantizer& quantizer = ops.encode.quantizer;
            if (config.pull != Pull::requantize) {
              const bool full = config.pull == Pull::full;
              return std::vector<Op>{op::CountCodes{
                  codes, full ? ops.decode.counts : bytes_in(ops.decode.counts), quantizer, full}};
            }
            std::vector<op::CodedTensor> blocks;
            for (const Block& block : ops.blocks)
              blocks.push_back({block.offset, block.count, false, block.word, block.statistic});
            return std::vector<Op>{op::Requantize{codes, ops.encode.levels, ops.encode.floats,
                                                  ops.encode.residuals, bytes_in(ops.decode.counts),
                                                  statistics, quantizer, blocks}};
          }};
}

/// Values of every size that float16 has, and past it at both ends. The last block of int8 is not whole.
OpCase narrow_case(const std::string& name, NarrowType type) {
  return {.name = name, .ops = [type](Memory& memory) {
            constexpr int kCount = 9008;
            const auto words = static_cast<int>(narrow_bytes(type, kCount) / sizeof(float));
            Placement placement;
            const View key = placement.state(2);
            const View residuals = placement.state(kCount);
            const View rows = placement.inbox(3, words);
            placement.allocate(memory);
            memory.allocate(Space::gradients, 2 * sizeof(float) * kCount);
            memory.upload(key, bytes_of_value(uint64_t{77}));
            Random random(9);
            std::vector<float> values(kCount);
            for (int i = 256; i < kCount; ++i) values[i] = std::ldexp(random.normal(), i / 200 - 27);
            const View given = View::floats(Space::gradients, 0, kCount);
            memory.upload(given, bytes_of(values));
            std::vector<Op> ops;
            for (int row = 0; row < rows.shape.n; ++row) {
              const View codes =
                  View::bytes(Space::inbox, sizeof(float) * row * rows.stride, words * sizeof(float));
              ops.emplace_back(op::Narrow{given, residuals, key, codes, type, int64_t{1000} * row});
            }
            ops.emplace_back(op::Widen{rows, View::floats(Space::gradients, kCount, kCount), type});
            return ops;
          }};
}

OpCase vectors_case() {
  return {.name = "vectors", .ops = [](Memory& memory) {
            constexpr int kCount = 9001;
            constexpr int kApart = 9008;
            memory.allocate(Space::codec, 4 * sizeof(float) * kApart);
            fill(memory, memory.whole(Space::codec), -1, 1);
            const auto vector = [](int64_t index) {
              return View::floats(Space::codec, index * kApart, kCount);
            };
            const View sum = vector(3).channels(5, 1);
            return std::vector<Op>{op::SumSquares{vector(0), vector(1), vector(2), sum, 0.5F},
                                   op::SumSquares{.x = vector(1), .sum = sum},
                                   op::Subtract{vector(0), vector(1), vector(2)},
                                   op::Subtract{vector(0), vector(1), vector(0)},
                                   op::MoveAverage{vector(0), vector(1), 0.3F},
                                   op::MoveAverage{.average = vector(2), .share = 0.25F}};
          }};
}

OpCase add_entries_case() {
  return {.name = "add_entries", .is_for_cpu = false, .ops = [](Memory& memory) {
            constexpr int kEntries = 301;
            Placement placement;
            const View entries = placement.inbox(3, 2 * kEntries);
            placement.allocate(memory);
            memory.allocate(Space::gradients, 2000 * sizeof(float));
            fill(memory, memory.whole(Space::gradients), -1, 1);
            Random random(7);
            for (uint32_t worker = 0; worker < 3; ++worker) {
              std::vector<SparseEntry> own;
              for (uint32_t i = 0; i < kEntries; ++i)
                own.push_back({i * (worker + 2), random.uniform(-1, 1)});
              memory.upload(View::floats(Space::inbox, int64_t{worker} * entries.stride, 2 * kEntries),
                            bytes_of(own));
            }
            return std::vector<Op>{op::AddEntries{entries, memory.whole(Space::gradients)}};
          }};
}

OpCase row_update_case(OptimizerKind kind, bool lazy) {
  return {.name = fmt::format("{}_{}_rows", lazy ? "lazy" : "standard",
                              kind == OptimizerKind::adam ? "adam" : "sgd"),
          .ops = [=](Memory& memory) {
            memory.allocate(Space::weights, sizeof(float) * 23 * 37);
            const RowSparseOptimizer optimizer(memory, {23, 37, 9}, {kind, 0.9F, 0.1F}, lazy);
            for (const Space space : {Space::weights, Space::gradients, Space::optimizer})
              fill(memory, memory.whole(space), 0.1F, 2);
            optimizer.begin_step(3, 0.3);
            memory.upload(optimizer.op().index,
                          bytes_of(index_rows(optimizer.op(), std::vector<int64_t>{22, 4, 0, 4, 9, 4, 22})));
            return std::vector<Op>{optimizer.op()};
          }};
}

/// The norm is measured on the device, and then read by the update.
OpCase clipped_rows_case() {
  return {.name = "rows_norm_clipped", .ops = [](Memory& memory) {
            auto update =
                std::get<op::RowUpdate>(row_update_case(OptimizerKind::sgd, true).ops(memory).front());
            update.rule.clip_norm = 3;
            return std::vector<Op>{
                op::SumSquares{.x = memory.whole(Space::gradients), .sum = OptimizerState::squares_view()},
                update};
          }};
}

OpCase catch_up_case(OptimizerKind kind, int width) {
  return {.name = fmt::format("catch_up_{}_rows_of_{}", type_of(kind).name, width),
          .ops = [=](Memory& memory) {
            memory.allocate(Space::weights, sizeof(float) * 23 * width);
            const RowSparseOptimizer optimizer(memory, {23, width, 1}, {kind}, true);
            const op::RowUpdate& table = optimizer.op();
            for (const View& view : {table.weights, table.first_moment}) fill(memory, view, -1, 1);
            if (table.second_moment) fill(memory, table.second_moment, 0.1F, 2);
            const std::vector<IdleEffect> effects{{22, 0.9F, -0.3F, 0.1F, 0.5F, 0.8F},
                                                  {},
                                                  {4, 1, 2, 0, 0.25F, 0.5F, 0.3F},
                                                  {0, 0.5F, 1, -0.2F, 0, 1}};
            memory.allocate(Space::idle_rows, bytes_of(effects).size());
            memory.upload(memory.whole(Space::idle_rows), bytes_of(effects));
            return std::vector<Op>{op::CatchUpRows{table.weights, table.first_moment, table.second_moment,
                                                   memory.whole(Space::idle_rows), kind}};
          }};
}

OpCase gather_case(int width) {
  return {.name = fmt::format("gather_rows_of_{}", width), .ops = [width](Memory& memory) {
            const View rows = View::dense(Space::weights, 0, {5, 1, 1, width});
            const View table =
                View::dense(Space::weights, round_up<size_t>(rows.extent(), 64), {23, 1, 1, width});
            memory.allocate(Space::weights, table.offset + table.extent());
            fill(memory, memory.whole(Space::weights), -1, 1);
            memory.allocate(Space::sample, 6 * sizeof(int32_t));
            memory.upload(memory.whole(Space::sample), bytes_of(std::array{5, 0, 3, 4, 17, 22}));
            return std::vector<Op>{op::GatherRows{table, View::floats(Space::sample, 1, 5), rows}};
          }};
}

OpCase low_rank_case(int rank) {
  return {.name = fmt::format("low_rank{}", rank), .ops = [rank](Memory& memory) {
            Bucket bucket = awkward_bucket();
            bucket.slices[1] = {16, 9000, true, 45};
            Placement placement;
            op::LowRank op = low_rank_op({.workers = 4, .rank = rank}, bucket, placement);
            for (const auto& [space, bytes] : {std::pair{Space::gradients, op.gradients.extent()},
                                               {Space::codec, placement.state_end},
                                               {Space::wire, placement.wire_end}}) {
              memory.allocate(space, bytes);
              fill(memory, memory.whole(space), -1, 1);
            }
            std::vector<Op> ops;
            using enum op::LowRank::Phase;
            for (const auto phase : {left, orthonormalize, right, subtract, expand}) {
              op.phase = phase;
              ops.emplace_back(op);
            }
            return ops;
          }};
}

/// With `ties`, values come from so few that the smallest one taken is shared by many.
OpCase sparse_case(int wanted, bool ties, int length = 5008) {
  return {
      .name = fmt::format("select{}{}", wanted, ties ? "_among_ties" : ""), .ops = [=](Memory& memory) {
        Random random(wanted);
        for (const auto& [space, count] : {std::pair{Space::gradients, length}, {Space::codec, 2 * length}}) {
          std::vector<float> values(count);
          for (float& value : values)
            value = ties ? static_cast<float>(random.below(5) - 2) : random.uniform(-1, 1);
          memory.allocate(space, count * sizeof(float));
          memory.upload(memory.whole(space), bytes_of(values));
        }
        memory.allocate(Space::wire, (wanted + 1) * sizeof(SparseEntry));
        const View count = View::bytes(Space::wire, 0, sizeof(uint32_t));
        const View entries = View::bytes(Space::wire, sizeof(SparseEntry), wanted * sizeof(SparseEntry));
        memory.upload(count, bytes_of_value(wanted - 1));
        const View gradients = memory.whole(Space::gradients);
        return std::vector<Op>{
            op::SelectLargest{gradients, View::floats(Space::codec, 0, length),
                              ties ? View{} : View::floats(Space::codec, length, length), entries, 0.5F},
            op::Scatter{count, entries, gradients}};
      }};
}

OpCase conv_case(const Shape& input, const ConvSpec& spec) {
  return {fmt::format("conv{}x{}_stride{}_{}to{}_{}x{}x{}", spec.kernel, spec.kernel, spec.stride, input.c,
                      spec.channels, input.n, input.h, input.w),
          [spec](GraphBuilder& b, Value x) { return b.conv("conv", x, spec); }, input};
}

/// Fused after a BatchNorm, and a layer of its own after a convolution and a sum.
Value hardswish_after_each_kind(GraphBuilder& b, Value x) {
  const Value y = b.activate(b.conv("conv", x, {19, 1, 1, 0, true}), Activation::hardswish);
  return b.activate(b.add(b.activate(b.batch_norm("bn", y), Activation::hardswish), x),
                    Activation::hardswish);
}

Value norm_relu(GraphBuilder& b, const std::string& name, Value x) { return b.relu(b.batch_norm(name, x)); }

Value preactivation_unit(GraphBuilder& b, Value x) {
  const Value y = b.conv("conv1", norm_relu(b, "bn1", x), {16, 3, 1, 1});
  return b.add(b.conv("conv2", norm_relu(b, "bn2", y), {16, 3, 1, 1}), x);
}

Value projecting_unit(GraphBuilder& b, Value x) {
  const Value a = norm_relu(b, "bn", x);
  const Value y = b.conv("conv", a, {24, 3, 2, 1});
  return b.add(y, b.conv("shortcut", a, {24, 1, 2, 0}));
}

Value postactivation_unit(GraphBuilder& b, Value x) {
  const Value y = norm_relu(b, "bn1", b.conv("conv1", x, {16, 3, 1, 1, true}));
  return b.relu(b.add(b.batch_norm("bn2", b.conv("conv2", y, {16, 3, 1, 1})), x));
}

Value dense_block(GraphBuilder& b, Value x) {
  for (const std::string layer : {"a", "b"}) {
    const Value y = b.conv(layer + ".conv1", norm_relu(b, layer + ".norm1", x), {20, 1});
    x = b.concat(
        x, b.conv(layer + ".conv2", norm_relu(b, layer + ".norm2", y), {layer == "a" ? 12 : 5, 3, 1, 1}));
  }
  return b.mean_pool(b.conv("transition", norm_relu(b, "norm", x), {9, 1}), 2);
}

Value fire(GraphBuilder& b, Value x) {
  x = b.relu(b.conv("squeeze", x, {8, 1, 1, 0, true}));
  const Value narrow = b.relu(b.conv("expand1", x, {12, 1, 1, 0, true}));
  return b.max_pool(b.concat(narrow, b.relu(b.conv("expand3", x, {12, 3, 1, 1, true}))), 3, 2, 0, true);
}

/// The planner moves the bias and the ReLU behind the pooling.
Value pooled_stem(GraphBuilder& b, Value x) {
  return b.max_pool(b.relu(b.conv("conv", x, {36, 5, 2, 1, true})), 3, 2, 1, true);
}

Value branches(GraphBuilder& b, Value x) {
  const Value pooled = b.max_pool(x, 3, 1, 1, false);
  const Value dropped = b.dropout(x, 0.25F);
  const Value rectified = b.relu(x);
  return b.add(b.add(b.add(pooled, dropped), rectified), b.batch_norm("bn", x));
}

/// The first stage ends inside a unit, between a BatchNorm and the convolution that would recompute it.
Value two_stages(GraphBuilder& b, Value x) {
  const Value y = norm_relu(b, "bn0", b.conv("conv0", b.max_pool(x, 3, 1, 1, false), {16, 3, 1, 1}));
  b.begin_stage("second");
  return postactivation_unit(b, b.add(b.conv("conv", y, {16, 3, 1, 1}), x));
}

Value pooled_gelu_block(GraphBuilder& b, Value x) {
  const auto norm_gelu = [&](const std::string& name, Value y) {
    return b.activate(b.batch_norm(name, y, true), Activation::gelu);
  };
  x = norm_gelu("norm1",
                b.max_pool(b.conv("conv1", b.activate(x, Activation::gelu), {40, 3, 1, 1}), 2, 2, 0, false));
  x = b.global_max(norm_gelu("norm2", b.conv("conv2", x, {16, 3, 1, 1})));
  return b.scale(b.standardized_linear("mix", x, 6), 1.0F / 16);
}

/// Its BatchNorms' outputs are stored, so their backward passes go into the convolutions before them.
Value bottleneck(GraphBuilder& b, Value x) {
  const Value y = b.batch_norm("bn1", b.conv("conv1", x, {72, 1}));
  return b.relu(b.add(b.batch_norm("bn2", b.conv("conv2", y, {72, 3, 1, 1})),
                      b.batch_norm("bn3", b.conv("shortcut", x, {72, 1}))));
}

std::vector<OpCase> make_cases() {
  return {
      conv_case({6, 8, 8, 16}, {16, 3, 1, 1}),
      conv_case({2, 27, 13, 13}, {51, 3, 1, 1}),
      conv_case({1, 8, 8, 64}, {80, 3, 1, 1}),
      conv_case({7, 5, 6, 3}, {16, 3, 1, 1}),
      conv_case({6, 9, 8, 16}, {32, 3, 2, 1}),
      conv_case({6, 8, 8, 16}, {32, 1, 2, 0}),
      conv_case({4, 6, 8, 3}, {11, 1, 2, 0}),
      conv_case({4, 13, 11, 29}, {48, 1, 1, 0}),
      conv_case({3, 15, 17, 3}, {8, 7, 2, 3}),
      conv_case({4, 21, 24, 3}, {20, 7, 2, 0}),
      {"batch_norm", [](GraphBuilder& b, Value x) { return b.batch_norm("bn", x); }, {6, 5, 3, 21}},
      {"hardswish", hardswish_after_each_kind, {3, 5, 5, 19}},
      {"batch_norm_relu_groups",
       [](GraphBuilder& b, Value x) { return norm_relu(b, "bn", x); },
       {6, 12, 12, 70},
       3},
      {"preactivation_unit", preactivation_unit},
      {"preactivation_unit_groups", preactivation_unit, {12, 8, 8, 16}, 2},
      {"preactivation_unit_inference", preactivation_unit, {6, 8, 8, 16}, 1, false},
      {"preactivation_unit_in_bands", preactivation_unit, {2, 14, 9, 16}, 2},
      {"pool_then_unit",
       [](GraphBuilder& b, Value x) { return preactivation_unit(b, b.mean_pool(x, 2)); },
       {6, 14, 14, 16},
       2},
      {"fire_in_bands", fire, {1, 13, 13, 16}},
      {.name = "resident_images", .layers = fire, .resident = true},
      in_bfloat16(conv_case({6, 9, 8, 16}, {32, 3, 2, 1})),
      in_bfloat16({"projecting_unit", projecting_unit}),
      in_bfloat16({"preactivation_unit", preactivation_unit}),
      in_bfloat16({"postactivation_unit_inference", postactivation_unit, {6, 8, 8, 16}, 1, false}),
      in_bfloat16({"dense_block", dense_block, {4, 9, 9, 12}, 2}),
      in_bfloat16({"postactivation_unit", postactivation_unit}),
      in_bfloat16({"wide_batch_norm",
                   [](GraphBuilder& b, Value x) { return norm_relu(b, "bn", x); },
                   {4, 7, 7, 300},
                   2}),
      in_bfloat16({"fire", fire}),
      in_bfloat16({"branches", branches, {3, 5, 5, 13}}),
      catch_up_case(OptimizerKind::sgd, 37),
      catch_up_case(OptimizerKind::signum, 1),
      catch_up_case(OptimizerKind::adam, 37),
      gather_case(1),
      gather_case(37),
      row_update_case(OptimizerKind::adam, true),
      row_update_case(OptimizerKind::adam, false),
      row_update_case(OptimizerKind::sgd, true),
      row_update_case(OptimizerKind::sgd, false),
      {"projecting_unit", projecting_unit},
      {"postactivation_unit", postactivation_unit},
      {"postactivation_unit_inference", postactivation_unit, {6, 8, 8, 16}, 1, false},
      {"dense_block", dense_block, {4, 9, 9, 12}, 2},
      {"dense_block_inference", dense_block, {4, 9, 9, 12}, 1, false},
      {.name = "dense_block_kept", .layers = dense_block, .input = {4, 9, 9, 13}, .keeps_normalized = true},
      {.name = "frozen_stage", .layers = two_stages, .frozen_stages = 1},
      {.name = "preactivation_unit_frozen_statistics",
       .layers = preactivation_unit,
       .freezes_statistics = true},
      {.name = "postactivation_unit_frozen_statistics",
       .layers = postactivation_unit,
       .freezes_statistics = true},
      {.name = "dense_block_frozen_statistics",
       .layers = dense_block,
       .input = {4, 9, 9, 12},
       .freezes_statistics = true},
      in_bfloat16(
          {.name = "all_frozen", .layers = two_stages, .freezes_statistics = true, .frozen_stages = 1}),
      {.name = "class_weights", .layers = fire, .class_weights = {0.5F, 2, 1, 0, 1.25F}},
      {.name = "pooled_gelu_block",
       .layers = pooled_gelu_block,
       .input = {6, 9, 7, 24},
       .norm_groups = 2,
       .norm_epsilon = 0.3F,
       .reflects = true},
      {.name = "pooled_gelu_block_inference",
       .layers = pooled_gelu_block,
       .training = false,
       .norm_epsilon = 0.3F},
      {.name = "pooled_gelu_block_in_slices",
       .layers = pooled_gelu_block,
       .input = {1, 12, 12, 24},
       .norm_epsilon = 0.3F},
      // A black border would give the pooling exact ties, which any rounding may break.
      in_bfloat16({.name = "pooled_gelu_block", .layers = pooled_gelu_block, .reflects = true}),
      {"bottleneck", bottleneck, {4, 5, 5, 8}, 2},
      {"bottleneck_in_bands", bottleneck, {1, 11, 4, 8}},
      {"bottleneck_in_slices", bottleneck, {1, 4, 4, 24}},
      in_bfloat16({"bottleneck", bottleneck, {3, 5, 3, 13}}),
      conv_case({2, 5, 5, 136}, {130, 3, 2, 1}),
      {"bottleneck_of_two_rows", bottleneck, {1, 2, 12, 24}},
      conv_case({1, 4, 4, 48}, {48, 3, 2, 1}),
      conv_case({2, 3, 3, 530}, {70, 1, 1, 0}),
      in_bfloat16(conv_case({2, 3, 5, 133}, {131, 3, 2, 1})),
      {"fire", fire},
      {"pooled_stem", pooled_stem, {3, 15, 13, 3}},
      {"pooled_stem_inference", pooled_stem, {3, 15, 13, 3}, 1, false},
      {.name = "many_classes",
       .layers = fire,
       .class_weights = std::vector(1101, 0.5F),
       .mixes = true,
       .classes = 1101},
      {.name = "many_classes_inference", .layers = fire, .training = false, .classes = 1101},
      {"branches", branches, {3, 5, 5, 13}},
      {"branches_inference", branches, {3, 5, 5, 13}, 1, false},
      update_case("sgd", {OptimizerKind::sgd, 0.9F, 0.1F, 0, 0.25F}),
      update_case("nag_clipped", {OptimizerKind::nag, 0.9F, 0.1F, 0.2F, 0.25F}),
      update_case("signum", {OptimizerKind::signum, 0.8F, 0.1F, 0, 0.25F}),
      update_case("adam", {OptimizerKind::adam, 0.7F, 0.1F, 0, 0.25F}),
      update_case("adamw_clipped", {OptimizerKind::adamw, 0.8F, 0.1F, 0.3F, 0.25F}),
      update_case("muon_others", {OptimizerKind::muon, 0.6F, 0.1F, 0, 0.25F}),
      update_case("sgd_norm_clipped", {OptimizerKind::sgd, 0.9F, 0.1F, 0.1F, 0.25F, 2}),
      update_case("adam_norm_within_bound", {OptimizerKind::adam, 0.7F, 0.1F, 0, 0.25F, 8}),
      muon_case("muon", 0),
      muon_case("muon_norm_clipped", 2),
      clipped_rows_case(),
      {.name = "mixed_labels", .layers = fire, .mixes = true},
      {.name = "mixed_labels_with_class_weights",
       .layers = fire,
       .class_weights = {0.5F, 2, 1, 0, 1.25F},
       .mixes = true},
      codec_case("one_bit_threshold", {CodecKind::one_bit, 0.5F, Pull::compact, 3}),
      codec_case("two_bit_threshold_full", {CodecKind::two_bit, 0.5F, Pull::full, 3}),
      codec_case("one_bit_auto_momentum", {CodecKind::one_bit, std::nullopt, Pull::compact, 4, 0.5F}),
      codec_case("one_bit_rms", {.kind = CodecKind::one_bit, .workers = 2, .takes_rms = true}),
      codec_case("two_bit_auto", {CodecKind::two_bit, std::nullopt, Pull::compact, 5}),
      low_rank_case(1),
      low_rank_case(17),
      sparse_case(1, false),
      sparse_case(700, false),
      sparse_case(700, true),
      sparse_case(5008, true),
      sparse_case(9000, true, 600'000),
      adding_case("count_one_bit", {CodecKind::one_bit, 0.5F, Pull::compact, 3}),
      adding_case("count_two_bit", {CodecKind::two_bit, std::nullopt, Pull::compact, 8}),
      adding_case("count_two_bit_full", {CodecKind::two_bit, 0.5F, Pull::full, 2}),
      adding_case("requantize_one_bit", {CodecKind::one_bit, std::nullopt, Pull::requantize, 4}),
      adding_case("requantize_one_bit_rms",
                  {.kind = CodecKind::one_bit, .pull = Pull::requantize, .workers = 2, .takes_rms = true}),
      adding_case("requantize_two_bit", {CodecKind::two_bit, 0.5F, Pull::requantize, 3}),
      add_entries_case(),
      narrow_case("narrow_to_f16", NarrowType::float16),
      narrow_case("narrow_to_bf16", NarrowType::bfloat16),
      narrow_case("narrow_to_int8", NarrowType::int8),
      vectors_case(),
  };
}

}  // namespace

OpCase in_bfloat16(OpCase row) {
  row.name += "_bfloat16";
  row.bfloat16 = true;
  return row;
}

const std::vector<OpCase>& op_cases() {
  static const std::vector<OpCase> cases = [] {
    std::vector<OpCase> all = make_cases();
    for (OpCase& row : tensor_cases()) all.push_back(std::move(row));
    return all;
  }();
  return cases;
}

Graph graph_of(const OpCase& row) {
  GraphBuilder b({1, row.input.h, row.input.w, kImageChannels});
  b.norm_epsilon = row.norm_epsilon;
  const Value y = row.layers(b, b.conv("stem", GraphBuilder::input(), {row.input.c, 1}));
  // A head as large as the map gives every position a gradient of its own.
  const int side = std::min(b.shape(y).h, b.shape(y).w);
  Graph graph = b.finish(b.linear("fc", b.global_mean(b.conv("head", y, {4, side})), row.classes));
  graph.frozen_stages = row.frozen_stages;
  return graph;
}

std::vector<Op> set_up(const OpCase& row, Memory& memory) {
  if (row.ops) return row.ops(memory);
  const Graph graph = graph_of(row);
  const Program program = plan(graph, {row.training,
                                       row.input.n,
                                       row.norm_groups,
                                       {{120, 110, 100}, {70, 60, 80}},
                                       kCaseSmoothing,
                                       2,
                                       memory.device().info().target,
                                       1,
                                       row.bfloat16,
                                       row.resident ? 2 * row.input.n : 0,
                                       row.keeps_normalized,
                                       row.class_weights,
                                       row.freezes_statistics});
  allocate_for(memory, graph, {&program});
  Random random(3);
  std::vector<float> weights = graph.parameters.initial_values(1);
  for (const Parameter& parameter : graph.parameters.entries()) {
    for (int64_t i = 0; parameter.dims.size() == 1 && i < parameter.count(); ++i)
      weights[parameter.offset + i] += random.uniform(-0.4F, 0.4F);
  }
  memory.upload(memory.whole(Space::weights), bytes_of(weights));
  fill(memory, memory.whole(Space::statistics), 0.5F, 1.5F);

  std::vector<ExampleInfo> examples(row.input.n);
  for (int n = 0; n < row.input.n; ++n)
    examples[n] = {n == 2 ? -1 : n * (row.classes / 5) % row.classes,
                   n % 3 - 1,
                   1 - n % 4,
                   n % 2,
                   random.next(),
                   row.resident ? 2 * (row.input.n - n) - 1 : -1,
                   row.class_weights.empty() ? 1 : 0.75F,
                   row.reflects ? 1 : 0,
                   row.mixes ? 0.1F * static_cast<float>(n) : 0,
                   2 * n % row.classes};
  std::vector<uint8_t> images(program.images.extent());
  for (uint8_t& value : images) value = static_cast<uint8_t>(random.next());
  memory.upload(program.examples, bytes_of(examples));
  memory.upload(program.images, bytes_of(images));

  return program.ops();
}

}  // namespace trainctl
