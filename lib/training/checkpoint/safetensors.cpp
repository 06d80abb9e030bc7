#include "lib/training/checkpoint/safetensors.h"

#include <bit>
#include <cmath>
#include <limits>

#include "lib/base/core/error.h"
#include "lib/base/core/shape.h"
#include "lib/base/core/whole_number.h"
#include "lib/base/text/json.h"
#include "lib/base/text/units.h"

namespace trainctl {
namespace {

using nlohmann::json;

static_assert(std::endian::native == std::endian::little, "files and messages are little-endian");

constexpr size_t kLengthBytes = 8;
constexpr uint64_t kHeaderLimit = 100'000'000;  // The format's own limit.

constexpr size_t kMostTensors = 100'000;
constexpr const char* kMetadataKey = "__metadata__";

size_t element_bytes(const std::string& dtype) {
  if (dtype == "F64" || dtype == "I64" || dtype == "U64") return 8;
  if (dtype == "F32" || dtype == "I32" || dtype == "U32") return 4;
  if (dtype == "F16" || dtype == "BF16" || dtype == "I16" || dtype == "U16") return 2;
  if (dtype == "I8" || dtype == "U8" || dtype == "BOOL") return 1;
  return 0;
}

float from_half(uint16_t bits) {
  const int exponent = (bits >> 10) & 31;
  const int fraction = bits & 1023;
  float magnitude =
      std::ldexp(static_cast<float>(exponent == 0 ? 2 * fraction : 1024 + fraction), exponent - 25);
  if (exponent == 31) magnitude = fraction == 0 ? INFINITY : NAN;
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

enum class Extent { metadata, shapes, values };

/// `unclaimed` counts down the file's data, so that overlapping tensors cannot multiply its size.
StoredTensor read_tensor(const InputFile& file, size_t data_start, size_t& unclaimed, const std::string& name,
                         const json& entry, Extent extent_read) {
  const std::string path = file.path().string();
  StoredTensor tensor{entry.at("dtype").get<std::string>(), {}, {}};
  for (const json& extent : entry.at("shape").get_ref<const json::array_t&>())
    tensor.dims.push_back(whole_number<int64_t>(extent, path));
  const auto begin = whole_number<uint64_t>(entry.at("data_offsets").at(0), path);
  const auto end = whole_number<uint64_t>(entry.at("data_offsets").at(1), path);
  auto expected = static_cast<double>(element_bytes(tensor.dtype));
  if (expected == 0)
    refuse("{}: tensor {} has the unsupported type {}. Save it as F32", path, name, tensor.dtype);
  for (const int64_t extent : tensor.dims) expected *= extent < 0 ? NAN : static_cast<double>(extent);
  if (begin > end || static_cast<double>(end - begin) != expected) {
    refuse("{} is damaged: the bytes of tensor {} do not fit its shape. Save it again", path, name);
  }
  if (end > file.size() - data_start || end - begin > unclaimed) {
    refuse("{} is cut short: tensor {} lies past its end. Copy or download it again", path, name);
  }
  unclaimed -= end - begin;
  if (extent_read == Extent::values) tensor.bytes = file.read(data_start + begin, end - begin);
  return tensor;
}

TensorFile read(const fs::path& path, Extent extent) {
  const InputFile file(path);
  const Bytes start = file.read(0, std::min(file.size(), kLengthBytes + 1));
  if (text_of(start) == "version h") {
    refuse(
        "{} is a Git LFS pointer, which stands in for the weights. Run `git lfs pull` in its repository, or "
        "download the file itself",
        path.string());
  }
  if (start.size() <= kLengthBytes || start.back() != std::byte{'{'}) {
    refuse("{} is not a safetensors file. Pass one, or a state_dict that torch.save wrote", path.string());
  }
  if (load<uint64_t>(start) > kHeaderLimit)
    refuse("{} is not a safetensors file, or its header is past the limit of {}. Save it again",
           path.string(), human_bytes(kHeaderLimit));
  const size_t data_start = kLengthBytes + load<uint64_t>(start);
  if (data_start > file.size())
    refuse("{} is cut short in its header. Copy or download it again", path.string());
  TensorFile result;
  try {
    const Bytes text = file.read(kLengthBytes, data_start - kLengthBytes);
    check_json_size(text_of(text), path.string(), kMostTensors);
    const json header = json::parse(text_of(text));
    size_t unclaimed = file.size() - data_start;
    for (const auto& item : header.items()) {
      if (item.key() == kMetadataKey) {
        if (!item.value().is_null()) item.value().get_to(result.metadata);
      } else if (extent != Extent::metadata) {
        result.tensors[item.key()] =
            read_tensor(file, data_start, unclaimed, item.key(), item.value(), extent);
      }
    }
  } catch (const json::exception& error) {
    refuse("{} has a damaged safetensors header ({}). Save it again", path.string(), error.what());
  }
  return result;
}

}  // namespace

StoredTensor StoredTensor::of_floats(std::vector<int64_t> dims, std::span<const float> values) {
  return {"F32", std::move(dims), copy_of(bytes_of(values))};
}

bool StoredTensor::is_floating() const { return dtype.starts_with('F') || dtype == "BF16"; }

std::vector<float> StoredTensor::floats() const {
  if (dtype == "F32") return values_of<float>(bytes);
  std::vector<float> values;
  if (dtype == "F64") {
    for (const double value : values_of<double>(bytes)) values.push_back(static_cast<float>(value));
    return values;
  }
  if (!is_floating()) fail("a tensor of type {} was read as floating point", dtype);
  const bool half = dtype == "F16";
  for (const uint16_t bits : values_of<uint16_t>(bytes)) {
    values.push_back(half ? from_half(bits) : std::bit_cast<float>(uint32_t{bits} << 16));
  }
  return values;
}

TensorFile read_safetensors(const fs::path& path) { return read(path, Extent::values); }

TensorFile read_safetensors_shapes(const fs::path& path) { return read(path, Extent::shapes); }

std::map<std::string, std::string> read_safetensors_metadata(const fs::path& path) {
  return read(path, Extent::metadata).metadata;
}

void write_safetensors(const fs::path& path, const TensorFile& file) {
  json header = json::object();
  if (!file.metadata.empty()) header[kMetadataKey] = file.metadata;
  std::vector<ByteSpan> parts(2);
  size_t size = 0;
  for (const auto& [name, tensor] : file.tensors) {
    const size_t start = size;
    for (const ByteSpan part :
         tensor.borrowed.empty() ? std::vector<ByteSpan>{tensor.bytes} : tensor.borrowed)
      size += parts.emplace_back(part).size();
    header[name] = {{"dtype", tensor.dtype}, {"shape", tensor.dims}, {"data_offsets", {start, size}}};
  }
  std::string text = header.dump(-1, ' ', false, json::error_handler_t::replace);
  text.resize(round_up(text.size(), kLengthBytes), ' ');
  const uint64_t length = text.size();
  parts[0] = bytes_of_value(length);
  parts[1] = bytes_of(text);
  write_file_atomically(path, parts);
}

}  // namespace trainctl
