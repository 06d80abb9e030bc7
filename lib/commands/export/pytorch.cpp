#include "lib/commands/export/pytorch.h"

#include <fmt/ranges.h>

#include <set>

#include "lib/base/os/outputs.h"
#include "lib/base/text/json.h"
#include "lib/base/text/text.h"
#include "lib/commands/export/onnx.h"
#include "lib/engine/layers/exporter.h"

namespace trainctl {
namespace {

constexpr const char* kModuleText =
    R"({start}"""A PyTorch module with the tensor names of its checkpoint. `load(path)` returns it with that checkpoint's weights.

It takes float32 images of N x IMAGE_SHAPE. Prepare each {preparation},
scale it to 0-1, subtract MEAN and divide by STD.
"""

from pathlib import Path

import torch
import torch.nn.functional as F

NETWORK = {network}
IMAGE_SHAPE = (3, {height}, {width})
MEAN = ({mean})
STD = ({deviation})
CLASS_NAMES = {class_names}
TEMPERATURE = {temperature}  # Divide the logits by it before a softmax.

# Each tensor's name, shape, role and initial values.
TENSORS = [
{tensors}]


class Net(torch.nn.Module):
    def __init__(self, num_classes=len(CLASS_NAMES)):
        super().__init__()
        if num_classes != len(CLASS_NAMES):
            raise ValueError(f"this network has {{len(CLASS_NAMES)}} classes, not {{num_classes}}")
        for name, shape, role, distribution, scale in TENSORS:
            *path, leaf = name.split(".")
            holder = self
            for part in path:
                if not hasattr(holder, part):
                    holder.add_module(part, torch.nn.Module())
                holder = getattr(holder, part)
            values = torch.full(shape, float(scale))
            if distribution == "normal":
                values.normal_(0, scale)
            elif distribution == "uniform":
                values.uniform_(-scale, scale)
            if role == "statistic":
                holder.register_buffer(leaf, values)
            else:
                holder.register_parameter(leaf, torch.nn.Parameter(values, role == "trained"))
{literals}
    def forward(self, x):
        t = dict(self.named_parameters()) | dict(self.named_buffers())
{operators}        return {logits}


def load(path):
    """`path` is a safetensors file, or a run's folder for its best one. The module is in eval mode."""
    from safetensors.torch import load_file

    path = Path(path)
    if path.is_dir():
        path /= "{best}" if (path / "{best}").exists() else "{last}"
    net = Net()
    net.load_state_dict({{k: v for k, v in load_file(path).items() if not k.endswith(".num_batches_tracked")}})
    return net.eval()
)";

/// JSON's strings are Python's too, so a name stays text.
std::string python_string(const std::string& text) { return json_text(text); }

std::string tensor_rows(const ParameterTable& table, bool are_statistics) {
  std::string rows;
  for (const Parameter& p : table.entries()) {
    const Init::Kind kind = p.init.kind;
    rows +=
        fmt::format("    ({}, [{}], \"{}\", \"{}\", {}),\n", python_string(p.name), fmt::join(p.dims, ", "),
                    are_statistics ? "statistic"
                    : p.is_fixed   ? "fixed"
                                   : "trained",
                    kind == Init::Kind::constant ? "constant"
                    : kind == Init::Kind::normal ? "normal"
                                                 : "uniform",
                    p.init.scale);
  }
  return rows;
}

/// Turns ONNX's operators into lines of Python.
class PythonWriter {
 public:
  explicit PythonWriter(const Exporter& exporter) : e_(exporter) {
    for (const Exporter::Operator& op : e_.operators) {
      operators += fmt::format("        {} = {}\n", op.output, expression(op));
    }
  }

  std::string literals, operators;

 private:
  /// A literal that is no single number becomes a buffer, so that it moves with the module.
  std::string operand(const std::string& name) {
    if (const auto tensor = e_.tensors.find(name); tensor != e_.tensors.end())
      return fmt::format("t[{}]", python_string(tensor->second.parameter->name));
    const auto literal = e_.literals.find(name);
    if (literal == e_.literals.end()) return name;
    const auto& [dims, floats, integers] = literal->second;
    // As a double, since the shortest digits of the largest float lie just past it, which PyTorch refuses.
    if (dims.empty()) return fmt::format("{:#}", double{floats.front()});
    if (registered_.insert(name).second) {
      const std::string values = floats.empty() ? fmt::format("{}", fmt::join(integers, ", "))
                                                : fmt::format("{:#}", fmt::join(floats, ", "));
      literals += fmt::format(
          "        self.register_buffer(\"_{}\", torch.tensor([{}]).reshape({}), persistent=False)\n", name,
          values, fmt::join(dims, ", "));
    }
    return "self._" + name;
  }

  std::string expression(const Exporter::Operator& op) {
    const auto in = [&](size_t index) {
      return index < op.inputs.size() ? operand(op.inputs[index]) : "None";
    };
    const auto integers = [&](size_t index) { return e_.literals.at(op.inputs.at(index)).integers; };
    const auto list = [&](const char* key) { return std::get<Exporter::Integers>(op.attributes.at(key)); };
    const auto whole = [&](const char* key) { return std::get<int64_t>(op.attributes.at(key)); };
    const auto real = [&](const char* key) { return std::get<float>(op.attributes.at(key)); };
    const std::string& type = op.type;
    const std::string x = in(0);
    static const std::map<std::string, std::string> kInfix{{"Add", "+"}, {"Sub", "-"},    {"Mul", "*"},
                                                           {"Div", "/"}, {"MatMul", "@"}, {"Greater", ">"},
                                                           {"Less", "<"}};
    if (kInfix.contains(type)) return fmt::format("{} {} {}", x, kInfix.at(type), in(1));
    if (type == "Conv")
      return fmt::format("F.conv2d({}, {}, {}, {}, {}, groups={})", x, in(1), in(2), list("strides")[0],
                         list("pads")[0], whole("group"));
    if (type == "BatchNormalization")
      return fmt::format("F.batch_norm({}, {}, {}, {}, {}, self.training, {:.6g}, {})", x, in(3), in(4),
                         in(1), in(2), 1 - real("momentum"), real("epsilon"));
    if (type == "LayerNormalization")
      return fmt::format("F.layer_norm({0}, {0}.shape[-1:], {1}, {2}, {3})", x, in(1), in(2),
                         real("epsilon"));
    if (type == "MaxPool") {
      const Exporter::Integers pads = list("pads");
      return fmt::format("F.max_pool2d({}, {}, {}, {}, ceil_mode={})", x, list("kernel_shape"),
                         list("strides")[0], pads[0],
                         pads[2] != pads[0] || pads[3] != pads[0] ? "True" : "False");
    }
    if (type == "AveragePool")
      return fmt::format("F.avg_pool2d({}, {}, {})", x, list("kernel_shape"), list("strides")[0]);
    if (type == "GlobalMaxPool") return fmt::format("F.max_pool2d({0}, {0}.shape[2:])", x);
    if (type == "GlobalAveragePool") return x + ".mean((2, 3), keepdim=True)";
    if (type == "ReduceSum") return fmt::format("{}.sum({}, keepdim=True)", x, integers(1));
    if (type == "Softmax") return x + ".softmax(-1)";
    if (type == "Dropout") return fmt::format("F.dropout({}, {}, self.training)", x, in(1));
    if (type == "Transpose") return fmt::format("{}.permute({})", x, list("perm"));
    if (type == "Reshape") return fmt::format("{}.reshape({})", x, integers(1));
    if (type == "Flatten") return x + ".flatten(1)";
    if (type == "Expand" && op.inputs[1] == Exporter::kBatch) return x + ".expand(len(x), -1, -1, -1)";
    if (type == "Expand")
      return fmt::format(
          "{}.expand([-1, {}])", x,
          fmt::join(std::span<const int64_t>(e_.literals.at(op.inputs[1]).integers).subspan(1), ", "));
    if (type == "Concat") return fmt::format("torch.cat([{}, {}], {})", x, in(1), whole("axis"));
    if (type == "Slice")
      return fmt::format("{}.narrow({}, {}, {})", x, integers(3)[0], integers(1)[0],
                         integers(2)[0] - integers(1)[0]);
    if (type == "Gather") return fmt::format("{}[:, {}]", x, in(1));
    if (type == "Pad") return fmt::format("F.pad({}, [0, 0, 0, {}])", x, integers(1).at(4));
    if (type == "Identity") return x;
    if (type == "Min" || type == "Max")
      return fmt::format("{}.clamp({}={})", x, type == "Min" ? "max" : "min", in(1));
    // The other element-wise operators have ONNX's names in lower case.
    std::vector<std::string> operands;
    operands.reserve(op.inputs.size());
    for (const std::string& input : op.inputs) operands.push_back(operand(input));
    return fmt::format("{}.{}({})", has_word("HardSwish Softplus Softsign", type) ? "F" : "torch",
                       lower_case(type), fmt::join(operands, ", "));
  }

  const Exporter& e_;
  std::set<std::string> registered_;
};

}  // namespace

std::string as_pytorch(const TrainedModel& model) {
  const Graph& graph = model.graph;
  const Exporter exporter(graph);
  const PythonWriter writer(exporter);
  const auto of_one = [](std::vector<double> values) {
    for (double& value : values) value /= 255;
    return fmt::format("{:.8g}", fmt::join(values, ", "));
  };
  using fmt::arg;
  return fmt::format(
      fmt::runtime(kModuleText), arg("start", kModuleOutput.start),
      arg("preparation", preparation_of(model.card)), arg("network", python_string(model.card.spec.network)),
      arg("height", graph.input_shape().h), arg("width", graph.input_shape().w),
      arg("mean", of_one(model.card.normalization.mean)),
      arg("deviation", of_one(model.card.normalization.deviation)),
      arg("class_names", json_text(model.class_names)), arg("temperature", model.card.temperature),
      arg("tensors", tensor_rows(graph.parameters, false) + tensor_rows(graph.statistics, true)),
      arg("literals", writer.literals), arg("operators", writer.operators),
      arg("logits", exporter.operators.back().output), arg("best", kBestFile), arg("last", kModelFile));
}

}  // namespace trainctl
