#include "lib/checkpoint/snapshot.h"

#include <algorithm>
#include <utility>

#include "lib/core/error.h"

namespace trainctl {
namespace {

using Buffers = Snapshot::Buffers;

constexpr size_t kMostDevices = 4096;  // Of one rank.
constexpr const char* kFactorsName = "factors";

struct Field {
  const char* name;
  Buffers Snapshot::*buffers;
  /// Null for the levels, which are one number a tensor, and for the factors, which are stored as they lie.
  ParameterTable Graph::*table;
};

constexpr std::array<Field, 8> kFields{{{"weights", &Snapshot::weights, &Graph::parameters},
                                        {"optimizer", &Snapshot::optimizer, &Graph::parameters},
                                        {"level", &Snapshot::levels, nullptr},
                                        {kFactorsName, &Snapshot::factors, nullptr},
                                        {"pull_residual", &Snapshot::pull_residuals, &Graph::parameters},
                                        {"statistics", &Snapshot::statistics, &Graph::statistics},
                                        {"residual", &Snapshot::residuals, &Graph::parameters},
                                        {"velocity", &Snapshot::velocity, &Graph::parameters}}};

std::vector<Parameter> entries_of(const Field& field, const Graph& graph) {
  if (field.buffers == &Snapshot::factors) return {};
  if (field.table != nullptr) return (graph.*field.table).entries();
  std::vector<Parameter> levels = graph.parameters.entries();
  auto offset = std::ssize(levels);
  for (Parameter& level : levels) level = {.name = level.name, .offset = --offset};
  return levels;
}

std::vector<float> sum_divided(const Buffers& buffers, size_t divisor) {
  std::vector<float> result(buffers.empty() ? 0 : buffers.front().size());
  for (size_t i = 0; i < result.size(); ++i) {
    double sum = 0;
    for (const auto& buffer : buffers) sum += buffer.at(i);
    result[i] = static_cast<float>(sum / static_cast<double>(divisor));
  }
  return result;
}

}  // namespace

Bytes Snapshot::pack() const {
  Bytes bytes;
  for (const Field& field : kFields) {
    const Buffers& buffers = this->*field.buffers;
    append(bytes, bytes_of(std::array{buffers.size(), buffers.empty() ? 0 : buffers.front().size()}));
    for (const auto& buffer : buffers) append(bytes, bytes_of(buffer));
  }
  return bytes;
}

Snapshot Snapshot::unpack(ByteSpan bytes) {
  const auto take = [&](size_t count) {
    if (count > bytes.size()) fail("a rank's state arrived cut short");
    return std::exchange(bytes, bytes.subspan(count)).first(count);
  };
  Snapshot snapshot;
  for (const Field& field : kFields) {
    const auto [count, length] = load<std::array<size_t, 2>>(take(2 * sizeof(size_t)));
    // A model without BatchNorm has empty statistics, so the bytes alone do not bound their number.
    if (count > kMostDevices || length > bytes.size())
      fail("a rank's state announces {} buffers of {} values", count, length);
    for (size_t i = 0; i < count; ++i)
      (snapshot.*field.buffers).push_back(values_of<float>(take(length * sizeof(float))));
  }
  return snapshot;
}

void Snapshot::merge(Snapshot next) {
  for (const auto shared_out : {&Snapshot::optimizer, &Snapshot::pull_residuals}) {
    Buffers& ours = this->*shared_out;
    const Buffers& theirs = next.*shared_out;
    for (size_t slot = 0; slot < std::min(ours.size(), theirs.size()); ++slot)
      ours[slot] = sum_divided({ours[slot], theirs[slot]}, 1);
  }
  for (const auto common : {&Snapshot::weights, &Snapshot::optimizer, &Snapshot::levels, &Snapshot::factors,
                            &Snapshot::pull_residuals}) {
    if ((this->*common).empty()) this->*common = std::move(next.*common);
  }
  for (const auto own : {&Snapshot::statistics, &Snapshot::residuals, &Snapshot::velocity}) {
    std::move((next.*own).begin(), (next.*own).end(), std::back_inserter(this->*own));
  }
}

Snapshot Snapshot::share_of(int worker, int workers) const {
  const auto share = [&](const Buffers& all) {
    const auto each = std::ssize(all) / workers;
    return worker < 0 ? Buffers{} : Buffers(all.begin() + worker * each, all.begin() + (worker + 1) * each);
  };
  return {weights,        optimizer,         levels,           factors,
          pull_residuals, share(statistics), share(residuals), share(velocity)};
}

std::vector<float> Snapshot::mean_statistics() const { return sum_divided(statistics, statistics.size()); }

void Snapshot::reshape(int replicas, int codec_workers) {
  if (std::ssize(statistics) != replicas) statistics.assign(replicas, mean_statistics());
  if (residuals.empty() || std::ssize(residuals) == codec_workers) return;
  levels.clear();  // They were measured on batches of another size.
  residuals.assign(codec_workers, sum_divided(residuals, codec_workers));
  if (!velocity.empty()) velocity.assign(codec_workers, sum_divided(velocity, codec_workers));
}

TensorFile Snapshot::to_tensors(const Graph& graph) const {
  TensorFile file;
  if (!factors.empty())
    file.tensors[kFactorsName] = {"F32", {std::ssize(factors.front())}, copy_of(bytes_of(factors.front()))};
  for (const Field& field : kFields) {
    const Buffers& buffers = this->*field.buffers;
    for (const Parameter& entry : buffers.empty() ? std::vector<Parameter>{} : entries_of(field, graph)) {
      StoredTensor& tensor =
          file.tensors[fmt::format("{}/{}", field.name, entry.name)] = {"F32", entry.dims, {}};
      tensor.dims.insert(tensor.dims.begin(), std::ssize(buffers));
      for (const auto& buffer : buffers) append(tensor.bytes, bytes_of(extract_tensor(entry, buffer)));
    }
  }
  return file;
}

Snapshot Snapshot::from_tensors(const Graph& graph, const TensorFile& file, const std::string& source) {
  Snapshot snapshot;
  for (const Field& field : kFields) {
    const std::vector<Parameter> entries = entries_of(field, graph);
    const auto name_of = [&](const Parameter& entry) { return fmt::format("{}/{}", field.name, entry.name); };
    if (std::none_of(entries.begin(), entries.end(),
                     [&](const Parameter& entry) { return file.tensors.contains(name_of(entry)); }))
      continue;
    Buffers& buffers = snapshot.*field.buffers;
    for (const Parameter& entry : entries) {
      const auto found = file.tensors.find(name_of(entry));
      const std::vector<float> values =
          found == file.tensors.end() ? std::vector<float>{} : values_of<float>(found->second.bytes);
      const size_t length = field.table != nullptr ? (graph.*field.table).flat_size() : entries.size();
      if (buffers.empty()) buffers.resize(values.size() / entry.count(), std::vector<float>(length));
      if (values.empty() || values.size() != buffers.size() * entry.count()) {
        refuse(
            "{} is damaged: its tensor {} does not fit the model. Start again from the run's weights with "
            "--init-weights",
            source, name_of(entry));
      }
      for (size_t i = 0; i < buffers.size(); ++i)
        insert_tensor(entry, std::span(values).subspan(i * entry.count()), buffers[i]);
    }
  }
  if (const auto found = file.tensors.find(kFactorsName); found != file.tensors.end())
    snapshot.factors = {values_of<float>(found->second.bytes)};
  if (snapshot.weights.size() != 1) refuse("{} is damaged: it holds no weights. Start the run again", source);
  return snapshot;
}

}  // namespace trainctl
