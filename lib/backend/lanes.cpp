#include "lib/backend/lanes.h"

#include "lib/backend/operands.h"

namespace trainctl {
namespace {

bool conflict(const std::vector<Operand>& ours, const std::vector<Operand>& theirs) {
  for (const Operand& a : ours) {
    for (const Operand& b : theirs) {
      const bool overlap = a.view->space == b.view->space &&
                           a.view->offset < b.view->offset + b.view->extent() &&
                           b.view->offset < a.view->offset + a.view->extent();
      if (overlap && (a.access != Access::read || b.access != Access::read)) return true;
    }
  }
  return false;
}

std::vector<Kernel> schedule(const std::shared_ptr<Lanes>& lanes, std::vector<Op> ops, const Memory& memory) {
  std::vector<Kernel> steps;
  std::vector<std::vector<Operand>> asides;
  size_t joined = 0;
  const auto join_until = [&](size_t end) {
    if (end > joined) steps.emplace_back([lanes, end] { lanes->join(end - 1); });
    joined = end;
  };
  for (Op& op : ops) {
    const std::vector<Operand> operands = operands_of(op);
    if (is_weight_gradient(op)) {
      steps.emplace_back([lanes, name = asides.size(), kernel = lanes->prepare(op, memory, true)] {
        lanes->fork();
        kernel();
        lanes->mark(name);
      });
      asides.push_back(operands);
      continue;
    }
    size_t end = asides.size();
    while (end > joined && !conflict(operands, asides[end - 1])) --end;
    join_until(end);
    steps.push_back(lanes->prepare(op, memory, false));
  }
  join_until(asides.size());
  return steps;
}

}  // namespace

Kernel prepare_on_lanes(const std::shared_ptr<Lanes>& lanes, const std::vector<Op>& ops,
                        const Memory& memory) {
  Kernel eager = in_sequence(schedule(lanes, ops, memory));
  if (ops.size() < 2) return eager;
  return [lanes, eager = std::move(eager), replay = Kernel(), warm = std::optional<int>()]() mutable {
    if (warm != lanes->generation()) {
      warm = lanes->generation();
      replay = nullptr;
      return eager();
    }
    if (!replay) replay = lanes->capture(eager);
    replay();
  };
}

}  // namespace trainctl
