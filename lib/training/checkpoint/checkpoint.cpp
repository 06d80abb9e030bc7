#include "lib/training/checkpoint/checkpoint.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "lib/base/core/error.h"

namespace trainctl {
namespace {

constexpr const char* kRemedy = "Pass the --network and --image-shape that the file was saved from";

std::vector<float> read_table(const ParameterTable& table, const TensorFile& file,
                              const std::string& source) {
  std::vector<float> flat(table.flat_size());
  for (const Parameter& parameter : table.entries()) {
    const auto found = file.tensors.find(parameter.name);
    if (found == file.tensors.end()) refuse("{} has no tensor {}. {}", source, parameter.name, kRemedy);
    const StoredTensor& tensor = found->second;
    if (tensor.dims != parameter.dims) {
      refuse("{}: tensor {} has shape [{}], and the model needs [{}]. {}", source, parameter.name,
             fmt::join(tensor.dims, ", "), fmt::join(parameter.dims, ", "), kRemedy);
    }
    if (!tensor.is_floating())
      refuse("{}: tensor {} has type {}. Save it as F32", source, parameter.name, tensor.dtype);
    const std::vector<float> values = tensor.floats();
    if (!std::all_of(values.begin(), values.end(), [](float value) { return std::isfinite(value); })) {
      refuse("{}: tensor {} holds non-finite values. Use a checkpoint from before training diverged", source,
             parameter.name);
    }
    insert_tensor(parameter, values, flat);
  }
  return flat;
}

}  // namespace

ModelState ModelState::initial(const Graph& graph, uint64_t seed) {
  return {graph.parameters.initial_values(seed), graph.statistics.initial_values(seed)};
}

void append_values(StoredTensor& tensor, const Parameter& parameter, std::span<const float> flat,
                   Borrowing borrowing) {
  if (borrowing == Borrowing::to_write && parameter.is_in_pytorchs_order()) {
    tensor.borrowed.push_back(std::as_bytes(flat.subspan(parameter.offset, parameter.count())));
  } else {
    append(tensor.bytes, bytes_of(extract_tensor(parameter, flat)));
  }
}

TensorFile to_tensors(const Graph& graph, const ModelState& state, Borrowing borrowing) {
  TensorFile file;
  const auto add = [&](const ParameterTable& table, const std::vector<float>& flat) {
    for (const Parameter& p : table.entries())
      append_values(file.tensors[p.name] = {"F32", p.dims}, p, flat, borrowing);
  };
  add(graph.parameters, state.weights);
  add(graph.statistics, state.statistics);
  return file;
}

ModelState from_tensors(const Graph& graph, const TensorFile& file, const std::string& source) {
  ModelState state{read_table(graph.parameters, file, source), read_table(graph.statistics, file, source)};
  std::set<std::string> known;
  for (const ParameterTable* table : {&graph.parameters, &graph.statistics}) {
    for (const Parameter& parameter : table->entries()) known.insert(parameter.name);
  }
  for (const auto& entry : file.tensors) {
    // Nothing learns a tensor of integers: it is a count of batches, or a table that the graph has built in.
    if (!known.contains(entry.first) && entry.second.is_floating() &&
        !entry.first.ends_with(".num_batches_tracked")) {
      refuse("{} has a tensor {} that the model lacks. {}", source, entry.first, kRemedy);
    }
  }
  return state;
}

std::optional<int64_t> replace_classifier(const Graph& graph, TensorFile& file, uint64_t seed,
                                          const std::vector<int>& kept) {
  if (!graph.has_classifier()) return std::nullopt;
  const Node& head = graph.classifier();
  const Parameter& weight = graph.parameters[head.weight];
  int64_t outputs = 0;
  if (const auto stored = file.tensors.find(weight.name); stored != file.tensors.end()) {
    std::vector<int64_t> dims = stored->second.dims;
    if (dims.empty()) return std::nullopt;
    outputs = std::exchange(dims.front(), weight.dims.front());
    const bool moves_none =
        std::ranges::all_of(kept, [&](const int& row) { return row == &row - kept.data(); });
    if ((outputs == weight.dims.front() && moves_none) || dims != weight.dims) return std::nullopt;
  }
  const std::vector<float> fresh = graph.parameters.initial_values(seed);
  for (const int index : {head.weight, head.bias}) {
    if (index == kNone) continue;
    const Parameter& p = graph.parameters[index];
    std::vector<float> values = extract_tensor(p, fresh);
    StoredTensor& stored = file.tensors[p.name];
    const std::vector<float> old = stored.is_floating() ? stored.floats() : std::vector<float>();
    const size_t width = values.size() / p.dims.front();
    for (size_t c = 0; c < kept.size(); ++c) {
      if (kept[c] != kNone && (kept[c] + 1) * width <= old.size())
        std::copy_n(&old[kept[c] * width], width, &values[c * width]);
    }
    stored = StoredTensor::of_floats(p.dims, values);
  }
  return outputs;
}

}  // namespace trainctl
