#pragma once

#include <ostream>

#include "lib/engine/layers/builder.h"
#include "lib/engine/plan/program.h"

namespace trainctl {

/// One row of the table that every back end is tested with. Most rows are a few layers, whose forward and
/// backward ops the planner supplies; the rest make their ops themselves.
struct OpCase {
  std::string name;
  std::function<Value(GraphBuilder&, Value x)> layers;
  Shape input{6, 8, 8, 16};  ///< Of `layers`, which a 1x1 convolution of the image feeds.
  int norm_groups = 1;
  bool training = true;
  bool bfloat16 = false;
  bool resident = false;  ///< The batch names its images among more that the device keeps.
  bool keeps_normalized = false;
  bool is_for_cpu = true;
  bool freezes_statistics = false;
  int frozen_stages = 0;
  std::vector<float> class_weights;
  float norm_epsilon = kNormEpsilon;
  bool reflects = false;
  bool mixes = false;  ///< Examples have a share of a second class.
  int classes = 5;
  /// Allocates and fills the memory for the ops that it returns.
  std::function<std::vector<Op>(Memory&)> ops;
};

constexpr float kCaseSmoothing = 0.1F;

OpCase in_bfloat16(OpCase row);

const std::vector<OpCase>& op_cases();

Graph graph_of(const OpCase& row);

/// Allocates `memory`, fills it from a fixed seed, and returns the row's ops for its device.
std::vector<Op> set_up(const OpCase& row, Memory& memory);

inline void PrintTo(const OpCase& row, std::ostream* out) { *out << row.name; }

}  // namespace trainctl
