#include <algorithm>

#include "lib/core/error.h"
#include "lib/plan/lowering.h"

namespace trainctl {
namespace {

/// The gradient rules. A value's first contribution writes its gradient and later ones add to it.
class Backward {
 public:
  explicit Backward(Lowering& lowering) : l_(lowering) { adopt(l_.logits(), l_.dlogits); }

  void emit(const Layer& layer) {
    const Node& node = *layer.node;
    if (node.kind == NodeKind::concat) return;  // Its inputs' gradients are slices of its own.
    const View dy = gradient(layer.y);
    // BatchNorm's kernels work out the ReLU's mask from x, unless a sum stands between them.
    const bool norm_masks = node.kind == NodeKind::batch_norm && layer.addend == kNone;
    const View mask = layer.relu && !norm_masks ? l_.activation(layer.y) : View{};
    const View dbias = node.kind == NodeKind::conv ? l_.parameter(node.bias, Space::gradients) : View{};
    if (mask || dbias) l_.ops.emplace_back(op::PointwiseBackward{dy, mask, dbias});

    if (node.kind == NodeKind::conv) {
      conv(layer, dy);
    } else if (node.kind == NodeKind::batch_norm) {
      batch_norm(layer, dy, layer.relu && norm_masks);
    } else if (node.kind == NodeKind::pool) {
      const auto [dx, accumulate] = destination(layer.x);
      l_.ops.emplace_back(op::PoolBackward{dy, l_.argmax(layer), dx, node.window, node.pool, accumulate});
    } else if (node.kind == NodeKind::dropout) {
      const auto [dx, accumulate] = destination(layer.x);
      l_.ops.emplace_back(op::Dropout{dy, l_.examples, dx, node.dropout_rate, layer.y, accumulate});
    } else if (layer.addend == kNone) {
      hand_over(layer.x, dy);
    } else {
      add_to(layer.x, dy);
    }
    if (layer.addend != kNone) hand_over(layer.addend, dy);
  }

 private:
  struct Destination {
    View view;
    bool accumulate;
  };

  void conv(const Layer& layer, const View& dy) {
    const Node& node = *layer.node;
    const auto input = l_.conv_input(layer.x);
    l_.ops.emplace_back(op::ConvBackwardWeights{input.x, dy, l_.parameter(node.weight, Space::gradients),
                                                node.window, input.norm});
    if (layer.x == 0) return;  // Nothing needs the image's gradient.
    const auto [dx, accumulate] = destination(layer.x);
    l_.ops.emplace_back(
        op::ConvBackwardData{dy, l_.parameter(node.weight, Space::weights), dx, node.window, accumulate, {}});
  }

  void batch_norm(const Layer& layer, const View& dy, bool relu) {
    const Node& node = *layer.node;
    const View x = l_.activation(layer.x);
    const op::Norm norm = l_.norm(node);
    const View mean_dy = l_.allocate(norm.mean.shape);
    const View slope = l_.allocate(norm.mean.shape);
    l_.ops.emplace_back(op::NormSums{dy, x, norm, relu, mean_dy, slope,
                                     l_.parameter(node.weight, Space::gradients),
                                     l_.parameter(node.bias, Space::gradients)});
    const bool in_place = layer.addend == kNone && adopt(layer.x, dy);
    const auto [dx, accumulate] = in_place ? Destination{dy, false} : destination(layer.x);
    l_.ops.emplace_back(op::NormBackward{dy, x, norm, relu, mean_dy, slope, dx, accumulate});
  }

  View gradient(Value value) { return l_.slice_of_root(gradients_, value, l_.batch_shape(value)); }

  Destination destination(Value value) {
    const auto [root, first] = l_.place(value);
    std::vector<bool>& written = written_[root];
    written.resize(l_.graph.nodes[root].shape.c);
    const int channels = l_.graph.nodes[value].shape.c;
    const auto already = std::count(written.begin() + first, written.begin() + first + channels, true);
    if (already != 0 && already != channels) fail("a part of a concatenation is read after the whole");
    std::fill_n(written.begin() + first, channels, true);
    return {gradient(value), already != 0};
  }

  /// Makes a tensor that nothing else will read the value's gradient, if the value has none yet.
  bool adopt(Value value, const View& tensor) {
    if (l_.place(value).root != value || gradients_.contains(value) || tensor.stride != tensor.shape.c)
      return false;
    gradients_[value] = tensor;
    written_[value].assign(tensor.shape.c, true);
    return true;
  }

  void add_to(Value value, const View& tensor) {
    const auto [dx, accumulate] = destination(value);
    l_.ops.emplace_back(op::Pointwise{tensor, {}, accumulate ? dx : View{}, dx, false});
  }

  void hand_over(Value value, const View& tensor) {
    if (!adopt(value, tensor)) add_to(value, tensor);
  }

  Lowering& l_;
  std::map<Value, View> gradients_;             // By root.
  std::map<Value, std::vector<bool>> written_;  // By root, then channel.
};

}  // namespace

void emit_backward(Lowering& lowering) {
  Backward backward(lowering);
  for (auto layer = lowering.layers.rbegin(); layer != lowering.layers.rend(); ++layer) backward.emit(*layer);
}

}  // namespace trainctl
