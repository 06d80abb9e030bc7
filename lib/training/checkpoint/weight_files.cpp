#include "lib/training/checkpoint/weight_files.h"

#include <set>

#include "data/conversion.h"
#include "lib/base/core/error.h"
#include "lib/base/os/text_file.h"
#include "lib/base/text/json.h"
#include "lib/base/text/text.h"

namespace trainctl {
namespace {

/// torch.save writes a zip file, and before 1.6 wrote a pickle that begins with a number of its own.
bool is_of_pytorch(const fs::path& path) {
  using namespace std::string_view_literals;
  const InputFile file(path);
  const Bytes start = file.read(0, std::min<size_t>(file.size(), 6));
  return text_of(start).starts_with("PK\3\4") || text_of(start) == "\x80\x02\x8a\x0a\x6c\xfc"sv;
}

TensorFile read_one_file(const fs::path& file) {
  return read_safetensors(
      is_of_pytorch(file) ? converted_by_python("pytorch", {{file, kModelFile}}) / kModelFile : file);
}

}  // namespace

fs::path weight_file_in(const fs::path& path) {
  if (!fs::is_directory(path)) return path;
  for (const char* name : {kBestFile, kModelFile, kShardIndexFile, kPickledModelFile}) {
    if (fs::exists(path / name)) return path / name;
  }
  refuse("{} has no {} or {}. Pass the file of the weights itself", path.string(), kBestFile, kModelFile);
}

std::vector<std::string> shards_named_in(const fs::path& index) {
  constexpr size_t kMostIndexBytes = 16 << 20, kMostIndexedTensors = 100'000;
  const std::string text = read_utf8(index, kMostIndexBytes);
  check_json_size(text, index.string(), kMostIndexedTensors);
  std::set<std::string> shards;
  try {
    const nlohmann::json json = nlohmann::json::parse(text);
    for (const auto& shard : json.at("weight_map")) shards.insert(shard.get<std::string>());
  } catch (const nlohmann::json::exception& error) {
    refuse("{} is no index of shards ({}). Download it again", index.string(), error.what());
  }
  for (const std::string& shard : shards) {
    if (shard.empty() || shard.starts_with('.') || shard.find_first_of("/?#") != std::string::npos)
      refuse(
          "{} names the shard \"{}\", which is no file beside it. Get the weights from a source that you "
          "trust",
          index.string(), printable(shard));
  }
  return {shards.begin(), shards.end()};
}

TensorFile read_weight_file(const fs::path& file) {
  if (!file.string().ends_with(".index.json")) return read_one_file(file);
  TensorFile all;
  for (const std::string& name : shards_named_in(file)) {
    TensorFile shard = read_one_file(file.parent_path() / name);
    all.tensors.merge(shard.tensors);
    if (!shard.tensors.empty())
      refuse("two shards of {} have the tensor {}. Download them again", file.string(),
             shard.tensors.begin()->first);
  }
  return all;
}

}  // namespace trainctl
