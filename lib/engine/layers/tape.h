#pragma once

#include <map>
#include <span>

#include "lib/engine/layers/draft.h"
#include "lib/engine/layers/layer.h"

namespace trainctl {

/// What the layers' rules need to know of a pass over a batch.
struct Pass {
  bool training = true;
  int batch = 1;
  int norm_groups = 1;
  bool freezes_statistics = false;
  View examples, images;
  PixelStatistics pixels;
  bool is_late = false;

  bool trains(const Graph& graph, const Node& node) const {
    return training && node.stage >= graph.frozen_stages;
  }
};

/// Where the layers' rules find their tensors and leave their ops. Every activation is dense float32 here, or
/// a slice of the channels of such a tensor.
class Tape {
 public:
  Tape(const Graph& model, const Pass& of_batch);

  const Graph& graph;
  const Pass pass;
  Draft draft;

  void emit(Op op) { draft.ops.push_back(std::move(op)); }

  bool trains(const Node& node) const { return pass.trains(graph, node); }
  bool is_trained(int parameter) const {
    return parameter != kNone && graph.trains(graph.parameters[parameter]) &&
           !(pass.is_late && graph.parameters[parameter].ends_early);
  }
  /// Whether the node is a BatchNorm that takes its statistics from the batch.
  bool measures(const Node& node) const {
    return node.kind == NodeKind::batch_norm && trains(node) && !pass.freezes_statistics;
  }
  /// Whether a parameter that is trained lies behind the value.
  bool needs_gradient(Value value) const { return needs_gradient_[value]; }
  Shape batch_shape(Value value) const;

  /// The value's tensor, which is allocated at first use. It is empty for kNone.
  View activation(Value value);
  /// Makes a tensor that already holds the value's elements serve as the value.
  void alias(Value value, const View& tensor) { activations_[value] = tensor; }
  /// Room for a tensor of the value's shape that belongs to no value.
  View temporary(Value like);
  /// Whether the input at this index is made in its place in a concatenation, which then needs no copy of it.
  bool lies_within(Value concatenation, size_t input) const;
  /// A tensor that the layer's forward pass leaves for its backward pass. It is empty if there is no such
  /// pass.
  View saved(const Layer& layer, const Shape& shape, DType type);
  /// In Space::weights or Space::gradients. It is empty for kNone.
  View parameter(int index, Space space = Space::weights) const;
  View statistic(int index) const;
  /// Moments belong to a value, not to a BatchNorm, so that DenseNet measures each feature map once.
  op::Moments moments(Value value);
  op::Norm norm(const Node& node);

  /// Where a contribution to a value's gradient goes. The first one writes, and later ones add.
  struct Destination {
    View view;
    bool accumulate = false;
  };
  Destination destination(Value value);
  /// The value's gradient, once all contributions have been made. Channels that had none are zero.
  View finished_gradient(Value value);
  /// Makes a tensor that nothing else will read the value's gradient, if the value has none yet.
  bool adopt(Value value, const View& tensor);
  /// `add_to` and `hand_over` contribute a tensor to the value's gradient, if it needs one. `hand_over` may
  /// take the tensor itself.
  void add_to(Value value, const View& tensor);
  void hand_over(Value value, const View& tensor);
  /// Takes dy back through the layer's activation, in place, and sums it into `dbias` if that is given. It
  /// leaves the activation to the caller if the layer recomputes its slope.
  void undo_activation(const Layer& layer, const View& dy, const View& dbias = {});

 private:
  /// A value lies inside the widest tensor that it is a slice of, which is why concatenating and slicing are
  /// free.
  struct Place {
    Value root = kNone;
    int first_channel = 0;
  };
  void assign_places();
  View slice_of_root(std::map<Value, View>& roots, Value value, Shape root_shape, Block::Use use);
  Block::Use use_of(Value value) const;
  View gradient(Value value) { return slice_of_root(gradients_, value, batch_shape(value), use_of(value)); }
  std::span<char> written_channels(Value value);

  std::vector<Place> places_;
  std::vector<bool> needs_gradient_;
  std::map<Value, View> activations_, means_, variances_, gradients_;  // By root.
  std::map<Value, std::vector<char>> written_;                         // By root, then channel.
  std::map<Value, View> saved_;
};

}  // namespace trainctl
