#include "lib/commands/bench/step_profile.h"

#include <algorithm>
#include <cmath>

#include "data/sharding.h"
#include "lib/base/os/machine.h"
#include "lib/base/text/table.h"
#include "lib/base/text/units.h"
#include "lib/commands/bench/limits.h"
#include "lib/commands/bench/op_timer.h"
#include "lib/commands/report/statistics.h"
#include "lib/engine/backend/operands.h"
#include "lib/engine/optim/optimizer.h"
#include "lib/training/checkpoint/init_weights.h"
#include "lib/training/config/run_update.h"
#include "lib/training/replica/replica.h"
#include "lib/training/train/device_choice.h"
#include "lib/training/train/devices.h"
#include "lib/training/train/own_network.h"

namespace trainctl {
namespace {

struct Work {
  std::string shape;
  double flops = 0;  // Of a direct convolution. Other ops are bound by memory.
  double bytes = 0;
};

Work convolution(const View& x, const View& y, const Window& window, int directions) {
  return {fmt::format("{}x{}/{} {}>{} at {}x{}", window.h, window.w, window.stride, x.shape.c, y.shape.c,
                      y.shape.h, y.shape.w),
          2.0 * directions * static_cast<double>(y.shape.elements()) * window.h * window.w * x.shape.c};
}

Work depthwise(const View& y, const Window& window, int directions) {
  return {
      fmt::format("{}x{}/{} {} at {}x{}", window.h, window.w, window.stride, y.shape.c, y.shape.h, y.shape.w),
      2.0 * directions * static_cast<double>(y.shape.elements()) * window.h * window.w};
}

Work matrix_products(const op::MatMul& product) {
  const Shape& y = product.y.shape;
  const int depth = product.transposes_a ? product.a.shape.w : product.a.shape.c / product.heads;
  return {fmt::format("{} of {}x{}x{}", y.h * product.heads, y.w, depth, y.c / product.heads),
          2.0 * static_cast<double>(y.elements()) * depth};
}

/// From the slices, since the views span the whole bucket.
Work update_work(const std::vector<op::Updated>& slices, int moments, bool orthogonalizes) {
  Work work;
  for (const op::Updated& slice : slices) {
    const auto count = static_cast<double>(slice.count);
    const double side = slice.short_side();
    work.bytes += (3 + 2 * moments) * count * sizeof(float);
    if (orthogonalizes) work.flops += 2 * kMuonIterations * side * (2 * count + side * side);
  }
  return work;
}

Work work_of(Op op) {
  if (const auto* update = std::get_if<op::Update>(&op))
    return update_work(update->slices, update->second_moment ? 2 : 1, false);
  if (const auto* muon = std::get_if<op::Muon>(&op)) return update_work(muon->slices, 1, true);
  // Of a table, only the sampled rows are touched.
  if (auto* gather = std::get_if<op::GatherRows>(&op)) gather->table.shape = gather->rows.shape;
  if (auto* rows = std::get_if<op::RowUpdate>(&op); rows != nullptr && rows->lazy) {
    for (View* table : {&rows->weights, &rows->first_moment, &rows->second_moment})
      table->shape = rows->values.shape;
  }
  if (auto* rows = std::get_if<op::CatchUpRows>(&op)) {
    for (View* table : {&rows->weights, &rows->first_moment, &rows->second_moment})
      table->shape.n = rows->count();
  }
  Work work;
  if (const auto* c = std::get_if<op::ConvForward>(&op))
    work = c->is_depthwise ? depthwise(c->y, c->window, 1) : convolution(c->x, c->y, c->window, 1);
  if (const auto* c = std::get_if<op::ConvBackward>(&op)) {
    const int directions = c->dx ? 2 : 1;
    work = c->is_depthwise ? depthwise(c->dy, c->window, directions)
                           : convolution(c->x, c->dy, c->window, directions);
  }
  if (const auto* c = std::get_if<op::ConvBackwardData>(&op)) work = convolution(c->dx, c->dy, c->window, 1);
  if (const auto* c = std::get_if<op::ConvBackwardWeights>(&op))
    work = convolution(c->x, c->dy, c->window, 1);
  if (const auto* d = std::get_if<op::Depthwise>(&op)) work = depthwise(d->y, d->window, 1);
  if (const auto* d = std::get_if<op::DepthwiseBackward>(&op))
    work = depthwise(d->dy, d->window, d->dx ? 2 : 1);
  if (const auto* product = std::get_if<op::MatMul>(&op)) work = matrix_products(*product);
  // Each tensor is read at most once, unless this op has just written it, and written at most once.
  std::vector<std::pair<View, bool>> seen;
  Shape largest;
  for (const auto& operand : operands_of(op)) {
    const View& view = *operand.view;
    const auto bytes = static_cast<double>(view.shape.elements() * size_of(view.type));
    auto known =
        std::find_if(seen.begin(), seen.end(), [&](const auto& entry) { return entry.first == view; });
    if (known == seen.end()) {
      known = seen.emplace(known, view, false);
      work.bytes += operand.access == Access::write ? 0 : bytes;
    }
    if (operand.access != Access::read && !std::exchange(known->second, true)) work.bytes += bytes;
    if (view.shape.elements() > largest.elements()) largest = view.shape;
  }
  if (work.shape.empty() && largest.pixels() > 1)
    work.shape = fmt::format("{} at {}x{}", largest.c, largest.h, largest.w);
  return work;
}

/// A step's ops one by one, each with its own timer, and the same ops as training launches them.
class TimedStep {
 public:
  TimedStep(Device& device, const Graph& graph, const RunConfig& c, const Dataset& data) : memory_(device) {
    PlanOptions options = plan_options(c, device.info().target);
    options.passes = 1;
    check_fits(graph, options, device.free_bytes(), c.layout.devices_per_worker(), demands_of(c, 1, 0));
    spend_spare_memory(graph, options, device.free_bytes(), demands_of(c, 1, 0));
    const Program program = plan(graph, options);
    allocate_for(memory_, graph, {&program});
    optimizer_.emplace(memory_, std::vector{joined(program.buckets())}, update_rule(c),
                       parameter_groups(c, graph), c.optimizer.tables);
    std::vector<Op> all = program.ops();
    all.insert(all.begin(), program.gathers.begin(), program.gathers.end());
    IdleRows* idle_rows = optimizer_->idle_rows();
    if (idle_rows != nullptr) all.insert(all.begin(), idle_rows->ops().begin(), idle_rows->ops().end());
    all.insert(all.end(), optimizer_->ops().begin(), optimizer_->ops().end());
    for (const Op& op : all) {
      ops.push_back({std::string(name_of(op)),
                     work_of(op),
                     device.method_of(op),
                     device.tasks_of(op, memory_),
                     OpTimer(op, memory_),
                     {}});
    }
    whole_ = Executable(all, memory_);
    for (int space = 1; space < kSpaces; ++space) bytes += memory_.size(static_cast<Space>(space));

    const ModelState initial = ModelState::initial(graph, c.seed);
    memory_.upload(memory_.whole(Space::weights), bytes_of(initial.weights));
    memory_.upload(memory_.whole(Space::statistics), bytes_of(initial.statistics));
    Loader loader(data, validation_shard(options.batch, {}), program.images.shape, c.data.augmentation, 1);
    const Batch& batch = loader.next();
    ClassSample sample(graph, program, memory_, options.class_weights);
    const std::vector<int32_t>& rows = sample.draw_for(batch, 1);
    if (idle_rows != nullptr) {
      idle_rows->note_step({}, 0);  // Every row has then sat out a step.
      idle_rows->catch_up(rows);
    }
    memory_.upload(program.examples, bytes_of(sample.relabel(batch.examples)));
    memory_.upload(program.images, bytes_of(batch.images));
    optimizer_->begin_step(1, 0);
  }

  void run_whole() const { whole_.launch(); }

  void time_each() {
    for (Timed& op : ops) op.timer.launch();
    for (Timed& op : ops) op.times.push_back(op.timer.take_seconds());
  }

  struct Timed {
    std::string name;
    Work work;
    OpMethod method;
    std::optional<int64_t> tasks;
    OpTimer timer;
    std::vector<double> times;
  };
  size_t bytes = 0;

 private:
  Memory memory_;
  std::optional<Optimizer> optimizer_;
  Executable whole_;

 public:
  std::vector<Timed> ops;
};

/// Ops of one kind and shape make one row. The rows that are furthest from their limit come first.
Json rows_of(const std::vector<TimedStep::Timed>& ops, double peak, double bandwidth) {
  std::map<std::string, Json> by_kind;
  for (const auto& op : ops) {
    Json& row =
        by_kind
            .try_emplace(
                op.name + op.work.shape,
                Json{{"op", op.name}, {"shape", op.work.shape}, {"method", op.method.name}, {"count", 0}})
            .first->second;
    const double arithmetic = op.work.flops * op.method.share_of_products / peak;
    if (op.tasks) row["tasks"] = std::min(*op.tasks, row.value("tasks", INT64_MAX));
    row["count"] = row["count"].get<int>() + 1;
    for (const auto& [key, value] : {std::pair{"seconds", median_of(op.times)},
                                     {"flops", op.work.flops},
                                     {"bytes", op.work.bytes},
                                     {"flop_limit_s", arithmetic},
                                     {"bandwidth_limit_s", op.work.bytes / bandwidth},
                                     {"limit_s", std::max(arithmetic, op.work.bytes / bandwidth)}})
      row[key] = row.value(key, 0.0) + value;
  }
  std::vector<Json> rows;
  rows.reserve(by_kind.size());
  for (auto& [kind, row] : by_kind) {
    row["bound"] = row["flop_limit_s"] > row["bandwidth_limit_s"] ? "products" : "memory";
    rows.push_back(std::move(row));
  }
  const auto gap = [](const Json& row) {
    return row["seconds"].get<double>() - row["limit_s"].get<double>();
  };
  std::stable_sort(rows.begin(), rows.end(), [&](const Json& a, const Json& b) { return gap(a) > gap(b); });
  return rows;
}

}  // namespace

Json profile_step(const Settings& typed, const Hardware& hardware, int repeats,
                  const std::function<void(const std::string&)>& note) {
  if (as_given(typed).output.resume)
    refuse("bench step starts no run, so it has none to --resume. Use --config with its folder instead");
  RunConfig c = resolve(typed);
  const InitWeights weights(c.model.init_weights, c.model.spec.network);
  const Data data = open_data(c.data.source);
  for (const std::string& notice : data.notices) note(notice);
  Facts facts{.weights = weights.card(), .data = summarize(data), .core_share = core_pool().cores};
  find_own_network(resolve(typed, facts), typed, facts.weights, hardware).add_to(facts);
  const DeviceChoice devices = choose_devices_here(typed, facts, 1, hardware);
  if (!devices.notice.empty()) note(devices.notice);
  facts.is_bfloat16_faster = devices.is_bfloat16_faster;
  c = resolve(devices.settings, facts);
  if (c.layout.global_batch != c.layout.pass_size() || c.layout.is_distributed())
    note("this is one pass on one device. `trainctl explain` covers codecs and links");
  const Graph graph = build_graph(c);
  const auto device = make_worker_device(c, 0, 0, hardware);
  const double bandwidth = measure_bandwidth(*device);
  const double peak = measure_peak_flops(*device, c.devices.bfloat16);

  TimedStep step(*device, graph, c, *data.train);
  const auto timer = device->make_timer();
  step.run_whole();
  std::vector<double> wholes;
  for (int i = 0; i < repeats; ++i) {
    wholes.push_back(seconds_for(*timer, [&] { step.run_whole(); }));
    step.time_each();
  }
  const Json rows = rows_of(step.ops, peak, bandwidth);
  double limit = 0;
  for (const Json& row : rows) limit += row["limit_s"].get<double>();
  const double seconds = median_of(wholes);
  return {{"network", c.model.spec.network},
          {"batch", c.layout.pass_size()},
          {"dtype", c.devices.bfloat16 ? "bfloat16" : "float32"},
          {"device", device->info().name},
          {"threads", device->info().threads},
          {"peak_flops", peak},
          {"bandwidth_bytes_per_s", bandwidth},
          {"planned_bytes", step.bytes},
          {"step_s", seconds},
          {"images_per_s", c.layout.pass_size() / seconds},
          {"limit_s", limit},
          {"ops", rows}};
}

std::string profile_text(const Json& profile) {
  const auto ms = [](const Json& seconds) { return fmt::format("{:.2f}", 1e3 * seconds.get<double>()); };
  const auto share = [](const Json& part, const Json& whole) {
    return fmt::format("{:.0f}%", 100 * part.get<double>() / whole.get<double>());
  };
  Table table{{{"op", "shape", "method", "bound by", "count", "tasks", "ms", "FLOP limit", "memory limit",
                "reached"}},
              4};
  for (const Json& row : profile["ops"]) {
    table.rows.push_back({row["op"], row["shape"], row["method"], row["bound"], row["count"].dump(),
                          as_typed(row.value("tasks", Json()), "-"), ms(row["seconds"]),
                          ms(row["flop_limit_s"]), ms(row["bandwidth_limit_s"]),
                          share(row["limit_s"], row["seconds"])});
  }
  return fmt::format(
      "{} in {}, batch {}, on {}, {}\nlimits: {:.0f} GFLOP/s and {}/s, as measured here\n\n{}\n"
      "a step takes {} ({:.0f} images/s) in {} of memory, and reaches {} of the limit\n",
      profile["network"].get<std::string>(), profile["dtype"].get<std::string>(), profile["batch"].dump(),
      profile["device"].get<std::string>(), counted(profile["threads"], "thread"),
      profile["peak_flops"].get<double>() / 1e9, human_bytes(profile["bandwidth_bytes_per_s"]),
      table.as_text(), human_seconds(profile["step_s"]), profile["images_per_s"].get<double>(),
      human_bytes(profile["planned_bytes"]), share(profile["limit_s"], profile["step_s"]));
}

}  // namespace trainctl
