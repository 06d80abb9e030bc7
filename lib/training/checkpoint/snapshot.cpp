#include "lib/training/checkpoint/snapshot.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "lib/base/core/error.h"
#include "lib/base/os/huge_pages.h"

namespace trainctl {
namespace {

using Copies = std::vector<std::vector<float>>;
using Sharing = StateKey::Sharing;

/// Leads each copy in a message, before its name and its values.
struct Header {
  size_t name_bytes, values;
  Sharing sharing;
  StateKey::Layout layout;
  int32_t rows, is_of_one_layout;
};

std::vector<float> sum_divided(const Copies& copies, size_t divisor, const std::vector<int>& weights = {}) {
  std::vector<float> result(copies.front().size());
  for (size_t i = 0; i < result.size(); ++i) {
    double sum = 0;
    for (size_t c = 0; c < copies.size(); ++c) sum += (weights.empty() ? 1.0 : weights[c]) * copies[c].at(i);
    result[i] = static_cast<float>(sum / static_cast<double>(divisor));
  }
  return result;
}

/// In blocks with no branch, which become SIMD: a large state is read at the speed of memory.
bool is_finite(std::span<const float> values) {
  constexpr size_t kBlock = 64;
  constexpr uint32_t kExponent = 0x7f800000;
  uint32_t bad = 0;
  const auto look = [&](float value) {
    bad |= (std::bit_cast<uint32_t>(value) & kExponent) == kExponent ? 1 : 0;
  };
  for (; values.size() >= kBlock; values = values.subspan(kBlock)) {
    for (size_t i = 0; i < kBlock; ++i) look(values[i]);
  }
  std::ranges::for_each(values, look);
  return bad == 0;
}

/// The stored tensors of one row of a buffer, and its length.
struct Row {
  std::vector<Parameter> tensors;
  size_t length = 0;
};

Row row_of(const StateKey& key, const Graph& graph) {
  const ParameterTable& table =
      key.layout == StateKey::Layout::as_statistics ? graph.statistics : graph.parameters;
  Row row{table.entries(), static_cast<size_t>(table.flat_size())};
  if (key.layout == StateKey::Layout::as_buckets || key.layout == StateKey::Layout::one_a_tensor) {
    std::erase_if(row.tensors,
                  [&](const Parameter& tensor) { return !graph.trains(tensor) || tensor.is_table; });
    row.length =
        row.tensors.front().offset + round_up(row.tensors.front().count(), ParameterTable::kAlignment);
  }
  if (key.layout == StateKey::Layout::one_a_tensor) {
    auto offset = std::ssize(row.tensors);
    row.length = offset;
    for (Parameter& tensor : row.tensors) tensor = {.name = tensor.name, .offset = --offset};
  }
  for (Parameter& tensor : row.tensors) tensor.name = key.name + '/' + tensor.name;
  return row;
}

[[noreturn]] void refuse_tensor(const std::string& source, const std::string& name) {
  refuse(
      "{} is damaged: its tensor {} does not fit the model. Start again from the run's weights with "
      "--init-weights",
      source, name);
}

Copies read_flat(const StateKey& key, const TensorFile& file, const std::string& source) {
  const auto found = file.tensors.find(key.name);
  if (found == file.tensors.end()) return {};
  const auto& [dtype, dims, bytes, borrowed] = found->second;
  if (dtype != "F32" || bytes.empty() || dims.size() != (key.is_per_owner() ? 2 : 1))
    refuse_tensor(source, key.name);
  Copies copies;
  for (size_t at = 0; at < bytes.size(); at += dims.back() * sizeof(float))
    copies.push_back(values_of<float>(ByteSpan(bytes).subspan(at, dims.back() * sizeof(float))));
  return copies;
}

std::string name_of_copy(const StateKey& key, size_t owner) { return fmt::format("{}/{}", key.name, owner); }

Copies read_opaque(const StateKey& key, const TensorFile& file, const std::string& source) {
  Copies copies;
  for (std::string name; file.tensors.contains(name = name_of_copy(key, copies.size()));) {
    const Bytes& bytes = file.tensors.at(name).bytes;
    if (bytes.empty() || bytes.size() % sizeof(float) != 0) refuse_tensor(source, name);
    copies.push_back(values_of<float>(bytes));
  }
  return copies;
}

Copies read_rows(const StateKey& key, const Row& row, const TensorFile& file, const std::string& source) {
  const auto is_stored = [&](const Parameter& tensor) { return file.tensors.contains(tensor.name); };
  if (std::none_of(row.tensors.begin(), row.tensors.end(), is_stored)) return {};
  Copies copies;
  for (const Parameter& tensor : row.tensors) {
    const std::vector<float> values =
        is_stored(tensor) ? values_of<float>(file.tensors.at(tensor.name).bytes) : std::vector<float>{};
    if (copies.empty())
      copies.resize(key.is_per_owner() ? values.size() / tensor.count() / key.rows : 1,
                    std::vector<float>(key.rows * row.length));
    if (values.empty() || values.size() != copies.size() * key.rows * tensor.count())
      refuse_tensor(source, tensor.name);
    for (size_t i = 0; i < copies.size() * key.rows; ++i) {
      insert_tensor(tensor, std::span(values).subspan(i * tensor.count()),
                    std::span(copies[i / key.rows]).subspan(i % key.rows * row.length));
    }
  }
  return copies;
}

}  // namespace

bool is_of_the_model(const StateKey& key) {
  return key.layout == StateKey::Layout::as_statistics || key.name == kWeightsKey.name ||
         key.name == kAverageWeightsKey.name;
}

bool is_joined_to_validate(const StateKey& key) {
  return key.layout == StateKey::Layout::as_statistics ||
         (key.name == kAverageWeightsKey.name && key.is_per_owner());
}

void Snapshot::add(const StateKey& key, std::vector<float> values) {
  Copies& copies = entries_.try_emplace(key.name, Entry{key}).first->second.copies;
  if (copies.empty() || key.is_per_owner()) {
    copies.push_back(std::move(values));
  } else if (key.sharing == Sharing::sharded) {
    for (size_t i = 0; i < values.size(); ++i) copies.front().at(i) += values[i];
  }
}

size_t Snapshot::owners_of(const std::string& name) const {
  return entries_.contains(name) ? entries_.at(name).copies.size() : 0;
}

std::string Snapshot::first_non_finite() const {
  for (const auto& [name, entry] : entries_) {
    for (const std::vector<float>& copy : entry.copies) {
      if (entry.key.layout != StateKey::Layout::opaque && !is_finite(copy)) return name;
    }
  }
  return "";
}

int64_t Snapshot::bytes() const {
  int64_t total = 0;
  for (const auto& [name, entry] : entries_) {
    for (const std::vector<float>& copy : entry.copies) total += std::ssize(bytes_of(copy));
  }
  return total;
}

Snapshot Snapshot::of_model(ModelState model) {
  Snapshot snapshot;
  snapshot.add(kWeightsKey, std::move(model.weights));
  if (!model.statistics.empty()) snapshot.add(kStatisticsKey, std::move(model.statistics));
  return snapshot;
}

ModelState Snapshot::into_model() && {
  const bool is_averaged = owners_of(kAverageWeightsKey.name) > 0;
  std::map<std::string, Entry> all = std::move(entries_);
  const auto first = [&](const StateKey& key) {
    std::vector<std::vector<float>>& copies = all[key.name].copies;
    return copies.empty() ? std::vector<float>{} : std::move(copies.front());
  };
  return {first(is_averaged ? kAverageWeightsKey : kWeightsKey),
          first(is_averaged ? kAverageStatisticsKey : kStatisticsKey)};
}

Snapshot Snapshot::save(const State& state, const std::function<bool(const StateKey&)>& wanted) {
  Snapshot snapshot;
  for (const auto& [key, save, restore] : state) {
    if (!wanted(key) || (key.sharing == Sharing::replicated && snapshot.owners_of(key.name) > 0)) continue;
    if (std::vector<float> values = save(); !values.empty()) snapshot.add(key, std::move(values));
  }
  return snapshot;
}

Snapshot Snapshot::outline(const State& state) {
  Snapshot snapshot;
  for (const StateBuffer& buffer : state) snapshot.add(buffer.key, {});
  return snapshot;
}

void Snapshot::restore(const State& state) const {
  std::map<std::string, size_t> earlier_owners;
  for (const StateBuffer& buffer : state) {
    const std::string& name = buffer.key.name;
    if (const size_t copies = owners_of(name))
      buffer.restore(entries_.at(name).copies.at(copies == 1 ? 0 : earlier_owners[name]++));
  }
}

Bytes Snapshot::pack() const {
  Bytes bytes;
  size_t size = 0;
  for (const auto& [name, entry] : entries_) {
    for (const auto& copy : entry.copies) size += sizeof(Header) + name.size() + bytes_of(copy).size();
  }
  bytes.reserve(size);
  for (const auto& [name, entry] : entries_) {
    const StateKey& key = entry.key;
    for (const auto& copy : entry.copies) {
      append(bytes, bytes_of_value(Header{name.size(), copy.size(), key.sharing, key.layout, key.rows,
                                          key.is_of_one_layout}));
      append(bytes, bytes_of(name));
      append(bytes, bytes_of(copy));
    }
  }
  return bytes;
}

Snapshot Snapshot::unpack(ByteSpan bytes) {
  const auto take = [&](size_t count, size_t each) {
    if (count > bytes.size() / each) fail("a rank's state arrived cut short");
    return std::exchange(bytes, bytes.subspan(count * each)).first(count * each);
  };
  Snapshot snapshot;
  while (!bytes.empty()) {
    const auto header = load<Header>(take(1, sizeof(Header)));
    const StateKey key{std::string(text_of(take(header.name_bytes, 1))), header.sharing, header.layout,
                       header.rows, header.is_of_one_layout != 0};
    if (snapshot.owners_of(key.name) > 0 && !key.is_per_owner()) fail("a rank's state has a buffer twice");
    snapshot.add(key, values_of<float>(take(header.values, sizeof(float))));
  }
  return snapshot;
}

void Snapshot::merge(Snapshot next) {
  for (auto& [name, entry] : next.entries_) {
    for (auto& copy : entry.copies) add(entry.key, std::move(copy));
  }
}

void Snapshot::join_replicas(const std::vector<int>& shares) {
  for (auto& [name, entry] : entries_) {
    if (!is_joined_to_validate(entry.key)) continue;
    Copies& copies = entry.copies;
    copies = {shares.size() == copies.size()
                  ? sum_divided(copies, std::accumulate(shares.begin(), shares.end(), size_t{0}), shares)
                  : sum_divided(copies, copies.size())};
  }
}

void Snapshot::drop_unshared() {
  std::erase_if(entries_, [](const auto& entry) { return entry.second.key.sharing == Sharing::unshared; });
}

void Snapshot::fit_to(const Snapshot& job) {
  std::erase_if(entries_, [&](const auto& entry) {
    return entry.second.key.sharing == Sharing::unshared &&
           owners_of(entry.first) != job.owners_of(entry.first);
  });
  bool shared_out = false;
  for (auto& [name, entry] : entries_) {
    const size_t owners = job.owners_of(name);
    if (entry.copies.size() == owners) continue;
    const bool is_summed = entry.key.sharing == Sharing::summed;
    shared_out = shared_out || is_summed;
    entry.copies.assign(owners, sum_divided(entry.copies, is_summed ? owners : entry.copies.size()));
  }
  if (shared_out)
    std::erase_if(entries_, [](const auto& entry) { return entry.second.key.is_of_one_layout; });
}

Snapshot Snapshot::share_of(int rank, const std::vector<Snapshot>& outlines) const {
  Snapshot share;
  for (const auto& [name, entry] : entries_) {
    size_t first = 0;
    for (int earlier = 0; entry.key.is_per_owner() && earlier < rank; ++earlier)
      first += outlines[earlier].owners_of(name);
    for (size_t i = 0; i < outlines[rank].owners_of(name); ++i)
      share.add(entry.key, entry.copies.at(first + i));
  }
  return share;
}

TensorFile Snapshot::to_tensors(const Graph& graph, Borrowing borrowing) const {
  TensorFile file;
  for (const auto& [name, entry] : entries_) {
    const auto& [key, copies] = entry;
    if (key.layout == StateKey::Layout::opaque) {
      for (size_t owner = 0; const auto& copy : copies)
        file.tensors[name_of_copy(key, owner++)] = {
            "U8", {std::ssize(bytes_of(copy))}, copy_of(bytes_of(copy))};
      continue;
    }
    if (key.layout == StateKey::Layout::flat) {
      StoredTensor& stored = file.tensors[name] = {"F32", {std::ssize(copies.front())}, {}};
      if (key.is_per_owner()) stored.dims.insert(stored.dims.begin(), std::ssize(copies));
      for (const auto& copy : copies) append(stored.bytes, bytes_of(copy));
      continue;
    }
    const Row row = row_of(key, graph);
    for (const Parameter& tensor : row.tensors) {
      StoredTensor& stored = file.tensors[tensor.name] = {"F32", tensor.dims, {}};
      stored.dims.insert(stored.dims.begin(), std::ssize(copies) * key.rows);
      for (size_t i = 0; i < copies.size() * key.rows; ++i)
        append_values(stored, tensor, std::span(copies[i / key.rows]).subspan(i % key.rows * row.length),
                      borrowing);
    }
  }
  return file;
}

Snapshot Snapshot::from_tensors(const Graph& graph, const Snapshot& job, const TensorFile& file,
                                const std::string& source) {
  Snapshot snapshot;
  for (const auto& [name, entry] : job.entries_) {
    const StateKey& key = entry.key;
    Copies copies = key.layout == StateKey::Layout::opaque ? read_opaque(key, file, source)
                    : key.layout == StateKey::Layout::flat ? read_flat(key, file, source)
                                                           : read_rows(key, row_of(key, graph), file, source);
    for (auto& copy : copies) snapshot.add(key, std::move(copy));
  }
  return snapshot;
}

}  // namespace trainctl
