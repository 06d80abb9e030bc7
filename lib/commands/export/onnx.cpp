#include "lib/commands/export/onnx.h"

#include <onnx/onnx_pb.h>

#include <set>

#include "lib/base/core/version.h"
#include "lib/base/text/json.h"
#include "lib/base/text/units.h"
#include "lib/engine/layers/exporter.h"

namespace trainctl {
namespace {

// Those of ONNX 1.12, which runtimes have read since 2022.
constexpr int kIrVersion = 8;
constexpr int kOpset = 17;
/// A protocol buffer holds 2 GiB.
constexpr int64_t kMostParameters = 500'000'000;

using Ints = Exporter::Integers;

onnx::AttributeProto& add_attribute(onnx::NodeProto& node, const char* name,
                                    onnx::AttributeProto::AttributeType type) {
  onnx::AttributeProto& attribute = *node.add_attribute();
  attribute.set_name(name);
  attribute.set_type(type);
  return attribute;
}

void set(onnx::NodeProto& node, const char* name, int64_t value) {
  add_attribute(node, name, onnx::AttributeProto::INT).set_i(value);
}
void set(onnx::NodeProto& node, const char* name, float value) {
  add_attribute(node, name, onnx::AttributeProto::FLOAT).set_f(value);
}
void set(onnx::NodeProto& node, const char* name, const Ints& values) {
  add_attribute(node, name, onnx::AttributeProto::INTS).mutable_ints()->Add(values.begin(), values.end());
}

/// Of any batch size.
void declare(onnx::ValueInfoProto& value, const char* name, const Ints& example) {
  value.set_name(name);
  onnx::TypeProto::Tensor& type = *value.mutable_type()->mutable_tensor_type();
  type.set_elem_type(onnx::TensorProto::FLOAT);
  type.mutable_shape()->add_dim()->set_dim_param("N");
  for (const int64_t extent : example) type.mutable_shape()->add_dim()->set_dim_value(extent);
}

void add_operator(onnx::GraphProto& out, const Exporter::Operator& op) {
  onnx::NodeProto& node = *out.add_node();
  node.set_op_type(op.type);
  node.set_name(fmt::format("{}_{}", op.type, out.node_size()));
  node.add_output(op.output);
  for (const std::string& input : op.inputs) node.add_input(input);
  for (const auto& attribute : op.attributes)
    std::visit([&](const auto& value) { set(node, attribute.first.c_str(), value); }, attribute.second);
}

void add_initializer(onnx::GraphProto& out, const std::string& name, const Exporter::Literal& value) {
  onnx::TensorProto& tensor = *out.add_initializer();
  tensor.set_name(name);
  tensor.set_data_type(value.floats.empty() ? onnx::TensorProto::INT64 : onnx::TensorProto::FLOAT);
  tensor.mutable_dims()->Add(value.dims.begin(), value.dims.end());
  const ByteSpan bytes = value.floats.empty() ? bytes_of(value.integers) : bytes_of(value.floats);
  tensor.set_raw_data(bytes.data(), bytes.size());
}

void write_graph(const TrainedModel& model, onnx::GraphProto& out) {
  const Shape& image = model.graph.input_shape();
  out.set_name(model.card.spec.network);
  declare(*out.add_input(), "images", {image.c, image.h, image.w});
  for (const char* name : {"logits", "probabilities"})
    declare(*out.add_output(), name, {model.graph.classes()});

  Exporter e(model.graph);
  e.operators.back().output = "logits";
  const PixelStatistics pixels = model.card.normalization.as_statistics();
  const auto of_channels = [&](const float* values) {
    return e.literal({{kImageChannels, 1, 1}, {values, values + kImageChannels}});
  };
  std::vector<Exporter::Operator> operators{
      {"Sub", {"images", of_channels(pixels.mean)}, {}, "centred"},
      {"Div", {"centred", of_channels(pixels.deviation)}, {}, Exporter::kImages}};
  if (std::ranges::any_of(e.operators, [](const auto& op) { return op.inputs.back() == Exporter::kBatch; })) {
    operators.push_back({"Shape", {"images"}, {{"end", 1}}, "count"});
    operators.push_back({"Concat", {"count", e.integers({1, 1, 1})}, {{"axis", 0}}, Exporter::kBatch});
  }
  operators.insert(operators.end(), e.operators.begin(), e.operators.end());
  const std::string temperature = e.literal({{1}, {static_cast<float>(model.card.temperature)}});
  operators.push_back({"Div", {"logits", temperature}, {}, "calibrated"});
  operators.push_back({"Softmax", {"calibrated"}, {{"axis", 1}}, "probabilities"});
  std::set<std::string> inputs;
  for (const Exporter::Operator& op : operators) {
    add_operator(out, op);
    inputs.insert(op.inputs.begin(), op.inputs.end());
  }
  for (const auto& [name, value] : e.literals) {
    if (inputs.contains(name)) add_initializer(out, name, value);
  }
  for (const auto& [name, tensor] : e.tensors) {
    const std::vector<float>& flat = tensor.is_statistic ? model.state.statistics : model.state.weights;
    add_initializer(out, name, {tensor.parameter->dims, extract_tensor(*tensor.parameter, flat)});
  }
}

void add_metadata(onnx::ModelProto& file, const TrainedModel& model) {
  const ModelCard& card = model.card;
  const Resizing& resizing = card.resizing;
  for (const auto& [key, value] : std::map<std::string, std::string>{
           {"class_names", json_text(model.class_names)},
           {"resize", fit_names()[static_cast<size_t>(resizing.fit)]},
           {"interpolation", filter_names()[static_cast<size_t>(resizing.filter)]},
           {"crop_fraction", fmt::format("{}", resizing.fraction_for(card.spec.image))},
           {"alpha", alpha_names()[static_cast<size_t>(card.tones.alpha)]},
           {"temperature", fmt::format("{}", card.temperature)},
           {"tta", std::to_string(card.tta)},
           {"pixel_range", json_text(card.tones.range)}}) {
    onnx::StringStringEntryProto& entry = *file.add_metadata_props();
    entry.set_key(key);
    entry.set_value(value);
  }
}

}  // namespace

std::string preparation_of(const ModelCard& card) {
  const Resizing& resizing = card.resizing;
  const double fraction = resizing.fraction_for(card.spec.image);
  const std::string region =
      resizing.fit == Fit::squash ? "the whole image"
      : resizing.fit == Fit::pad  ? "the image, centred on black of that aspect"
      : fraction == 1             ? "the largest centre crop of that aspect"
                      : fmt::format("{:g} of each side of the largest centre crop of that aspect", fraction);
  return fmt::format("by taking {} and resizing it to {}x{} (antialiased {})", region, card.spec.image.w,
                     card.spec.image.h, filter_names()[static_cast<size_t>(resizing.filter)]);
}

std::string as_onnx(const TrainedModel& model) {
  if (const int64_t count = model.graph.parameters.count(); count > kMostParameters) {
    refuse("the model has {} parameters, and one ONNX file holds {}. Export it as FILE.py instead",
           with_commas(count), with_commas(kMostParameters));
  }
  onnx::ModelProto file;
  file.set_ir_version(kIrVersion);
  file.add_opset_import()->set_version(kOpset);
  file.set_producer_name("trainctl");
  file.set_producer_version(version());
  file.set_doc_string("images: RGB from 0 to 255, made " + preparation_of(model.card));
  add_metadata(file, model);
  write_graph(model, *file.mutable_graph());
  return file.SerializeAsString();
}

}  // namespace trainctl
