#include "lib/engine/plan/layers.h"
#include "lib/engine/plan/passes.h"

namespace trainctl {
namespace {

/// The values that a BatchNorm in training reads, directly or as a part of a concatenation.
std::vector<bool> measured_values(const Tape& tape) {
  std::vector<bool> measured(tape.graph.nodes.size());
  for (auto value = static_cast<Value>(measured.size()); value-- > 0;) {
    const Node& node = tape.graph.nodes[value];
    for (size_t input = 0; input < node.inputs.size(); ++input) {
      if (tape.measures(node) ||
          (node.kind == NodeKind::concat && measured[value] && tape.lies_within(value, input)))
        measured[node.inputs[input]] = true;
    }
  }
  return measured;
}

/// Of a concatenation, only the parts that were copied into it are still to be measured.
void emit_moments(Tape& tape, Value value) {
  const Node& node = tape.graph.nodes[value];
  const op::Moments whole = tape.moments(value);
  if (node.kind != NodeKind::concat) return tape.emit(whole);
  int first = 0;
  for (size_t input = 0; input < node.inputs.size(); ++input) {
    const int count = tape.graph.input_of(node, input).shape.c;
    if (!tape.lies_within(value, input))
      tape.emit(op::Moments{whole.x.channels(first, count), whole.mean.channels(first, count),
                            whole.variance.channels(first, count)});
    first += count;
  }
}

/// Several passes move the running statistics once: they decay before the step, and each pass adds its share.
void emit_tracking(Tape& tape, int passes, std::vector<Op>& before_step) {
  std::map<float, std::vector<op::TrackStatistics::Entry>> by_momentum;
  for (const Node& node : tape.graph.nodes) {
    if (!tape.measures(node)) continue;
    const op::Moments batch = tape.moments(node.inputs.front());
    by_momentum[node.momentum].push_back({batch.mean, batch.variance, tape.statistic(node.running_mean),
                                          tape.statistic(node.running_variance),
                                          batch.x.shape.pixels() / tape.pass.norm_groups});
  }
  for (const auto& [momentum, entries] : by_momentum) {
    tape.emit(
        op::TrackStatistics{entries, passes > 1 ? 1 : 1 - momentum, momentum / static_cast<float>(passes)});
    if (passes == 1) continue;
    op::TrackStatistics decay{entries, 1 - momentum, 0};
    for (auto& entry : decay.entries)
      entry = {entry.running_mean, entry.running_variance, entry.running_mean, entry.running_variance};
    before_step.emplace_back(std::move(decay));
  }
}

void emit_loss(Tape& tape, const PlanOptions& options, const Program& program) {
  const Value last = static_cast<Value>(tape.graph.nodes.size()) - 1;
  View logits = tape.activation(last);
  if (!is_whole(logits)) {
    const View copy = tape.temporary(last);
    tape.emit(op::Pointwise{.x = logits, .y = copy});
    logits = copy;
  }
  tape.draft.logits = logits;
  const View dlogits = options.training ? tape.temporary(last) : View{};
  tape.emit(op::Loss{logits, program.examples, dlogits, program.metrics, options.label_smoothing,
                     options.top_k, options.class_weights, program.tallies});
  if (options.training) tape.hand_over(last, dlogits);
}

/// They keep their places in the buckets, so that stores and optimizers need not change.
void clear_early_gradients(Tape& tape) {
  const auto zero = std::make_shared<std::vector<float>>(1, 0.0F);
  for (const Parameter& entry : tape.graph.parameters.entries()) {
    if (entry.ends_early && tape.graph.trains(entry))
      tape.emit(op::Fill{View::floats(Space::gradients, entry.offset, entry.count()), zero});
  }
}

}  // namespace

Draft differentiate(const Graph& graph, const PlanOptions& options, Program& program) {
  Tape tape(graph, {options.training, options.batch, options.norm_groups, options.freezes_statistics,
                    program.examples, program.images, options.pixels, options.is_late});
  const std::vector<Layer> layers = group_into_layers(graph, tape.pass);
  const std::vector<bool> measured = measured_values(tape);
  for (const Layer& layer : layers) {
    rules_of(layer.node->kind).forward(tape, layer);
    if (measured[layer.y]) emit_moments(tape, layer.y);
  }
  emit_tracking(tape, options.passes, program.before_step);
  emit_loss(tape, options, program);
  if (options.is_late) clear_early_gradients(tape);
  for (auto layer = layers.rbegin(); layer != layers.rend(); ++layer) {
    const auto backward = rules_of(layer->node->kind).backward;
    if (backward == nullptr || !tape.needs_gradient(layer->y)) continue;
    const View dy = tape.finished_gradient(layer->y);
    backward(tape, *layer, dy);
    if (layer->addend != kNone) tape.hand_over(layer->addend, dy);
  }
  return std::move(tape.draft);
}

}  // namespace trainctl
