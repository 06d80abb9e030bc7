#include "lib/engine/backend/cuda/sequences.h"

#include <algorithm>
#include <map>

#include "lib/base/text/units.h"
#include "lib/engine/backend/cuda/kernels/prepare.h"
#include "lib/engine/backend/operands.h"

namespace trainctl::cuda {
namespace {

Use use_of(const Operand& operand, const Memory& memory) {
  const std::byte* begin = memory.at<std::byte>(*operand.view);
  return {begin, begin + operand.view->extent(), operand.access != Access::read};
}

std::vector<Use> uses_of(Op& op, const Memory& memory) {
  std::vector<Use> uses;
  for (const Operand& operand : operands_of(op)) uses.push_back(use_of(operand, memory));
  return uses;
}

bool conflict(const std::vector<Use>& ours, const std::vector<Use>& theirs) {
  return std::any_of(ours.begin(), ours.end(), [&](const Use& use) {
    return std::any_of(theirs.begin(), theirs.end(),
                       [&](const Use& other) { return use.conflicts_with(other); });
  });
}

/// Of each Space, one range around all that is read and one around all that is written.
struct Footprint {
  Footprint(std::vector<Op>& ops, const Memory& memory) {
    std::map<std::pair<Space, bool>, Use> ranges;
    for (Op& op : ops) {
      for (const Operand& operand : operands_of(op)) {
        const Use use = use_of(operand, memory);
        Use& range = ranges.try_emplace({operand.view->space, use.writes}, use).first->second;
        range = {std::min(range.begin, use.begin), std::max(range.end, use.end), use.writes};
        has_activations = has_activations || operand.view->space == Space::arena;
      }
    }
    for (const auto& entry : ranges) uses.push_back(entry.second);
  }

  std::vector<Use> uses;
  bool has_activations = false;
};

}  // namespace

Kernel Sequences::prepare_on(Stream& stream, const Op& op, const Memory& memory) {
  const auto products = [&]() -> const MatrixProducts& {
    streams_.synchronize();
    return products_.try_emplace(&stream, stream, allows_tf32_).first->second;
  };
  return std::visit(
      [&](const auto& concrete) {
        if constexpr (requires { prepare_kernel(stream, concrete, memory); }) {
          return prepare_kernel(stream, concrete, memory);
        } else if constexpr (std::is_same_v<decltype(concrete), const op::MatMul&>) {
          return products().prepare(concrete, memory);
        } else if constexpr (std::is_same_v<decltype(concrete), const op::Muon&>) {
          return prepare_muon(stream, concrete, memory, products());
        } else {
          streams_.synchronize();  // Engines are tried on the op's own activations.
          return (&stream == &streams_.layers ? of_layers_ : of_weight_gradients_).prepare(op, memory);
        }
      },
      op);
}

Kernel Sequences::schedule(Stream& main, std::vector<Op>& ops, const Memory& memory) {
  Stream& aside = streams_.weight_gradients;
  struct Unjoined {
    std::vector<Use> uses;
    std::shared_ptr<Event> done;
  };
  std::vector<Unjoined> unjoined;
  std::vector<Kernel> steps;
  const auto join_first = [&](ptrdiff_t count) {
    if (count > 0) steps.emplace_back([&main, done = unjoined[count - 1].done] { main.wait_for(*done); });
    unjoined.erase(unjoined.begin(), unjoined.begin() + count);
  };
  const auto forked = std::make_shared<Event>(main.make_event());
  for (Op& op : ops) {
    std::vector<Use> uses = uses_of(op, memory);
    if (ops.size() > 1 && is_weight_gradient(op)) {
      const auto done = std::make_shared<Event>(aside.make_event());
      steps.emplace_back([&main, &aside, forked, done, kernel = prepare_on(aside, op, memory)] {
        main.record(*forked);
        aside.wait_for(*forked);
        kernel();
        aside.record(*done);
      });
      unjoined.push_back({std::move(uses), done});
      continue;
    }
    const auto newest = std::find_if(unjoined.rbegin(), unjoined.rend(),
                                     [&](const Unjoined& other) { return conflict(uses, other.uses); });
    join_first(unjoined.rend() - newest);
    steps.push_back(prepare_on(main, op, memory));
  }
  join_first(std::ssize(unjoined));
  return in_sequence(std::move(steps));
}

void Sequences::grow_workspaces() {
  const std::array with_kernels{&streams_.layers, &streams_.weight_gradients, &streams_.parameters};
  if (std::none_of(with_kernels.begin(), with_kernels.end(), std::mem_fn(&Stream::workspace_must_grow)))
    return;
  streams_.synchronize();
  for (Stream* stream : with_kernels) stream->grow_workspace();
  // A graph holds the addresses that its launches had.
  for (const std::weak_ptr<Graph>& entry : graphs_) {
    if (const auto graph = entry.lock()) graph->replay = graph->stream.capture(graph->launches);
  }
}

void Sequences::tell_of_trials() {
  const Convolutions::Trials some = of_layers_.take_trials();
  const Convolutions::Trials others = of_weight_gradients_.take_trials();
  if (some.convolutions + others.convolutions == 0) return;
  notice_(fmt::format("GPU {}: trying {} of cuDNN for {} took {}", streams_.card.index,
                      counted(some.plans + others.plans, "plan"),
                      counted(some.convolutions + others.convolutions, "convolution"),
                      human_seconds(some.seconds + others.seconds)));
}

Kernel Sequences::prepare(std::vector<Op> ops, const Memory& memory) {
  if (ops.empty()) return {};
  Footprint footprint(ops, memory);
  Stream& stream = footprint.has_activations ? streams_.layers : streams_.parameters;
  Kernel work = schedule(stream, ops, memory);
  grow_workspaces();
  if (ops.size() > 1) {
    const auto graph = std::make_shared<Graph>(Graph{stream, work, stream.capture(work)});
    graphs_.push_back(graph);
    work = [graph] { graph->replay(); };
  }
  return [this, &stream, uses = std::move(footprint.uses), work] {
    tell_of_trials();
    streams_.submit(stream, uses, work);
  };
}

}  // namespace trainctl::cuda
