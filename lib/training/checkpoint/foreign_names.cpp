#include "lib/training/checkpoint/foreign_names.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "data/dataset.h"
#include "lib/base/core/error.h"
#include "lib/base/text/text.h"

namespace trainctl {
namespace {

bool has_name_ending(const TensorFile& file, std::string_view ending) {
  return std::ranges::any_of(file.tensors, [&](const auto& entry) { return entry.first.ends_with(ending); });
}

template <class NewName>
void rename_tensors(TensorFile& file, const std::string& source, NewName new_name) {
  std::map<std::string, StoredTensor> renamed;
  for (auto& [name, tensor] : file.tensors) {
    const std::string ours = new_name(name);
    if (!renamed.emplace(ours, std::move(tensor)).second)
      refuse("{} has the tensor {} under two names. Save one model in it", source, ours);
  }
  file.tensors = std::move(renamed);
}

/// From Transformers' ResNet: embedder.embedder.PART, or encoder.stages.S.layers.B.(layer.K|shortcut).PART.
std::string torchvision_name(std::vector<std::string> words) {
  if (words.size() > 1 && words.front() == "resnet") words.erase(words.begin());
  const size_t count = words.size();
  const bool is_conv = count > 2 && words[count - 2] == "convolution";
  const char* kind = is_conv ? "conv" : "bn";
  const auto from_one = [&](size_t place) { return parse_number<int16_t>(words[place]).value_or(-1) + 1; };
  if (count == 3 && words[0] == "classifier") return "fc." + words.back();
  if (count == 4 && words[0] == "embedder") return fmt::format("{}1.{}", kind, words.back());
  if (count < 8 || words[0] != "encoder") return fmt::format("{}", fmt::join(words, "."));
  const std::string part = words[5] == "shortcut" ? fmt::format("downsample.{}", is_conv ? 0 : 1)
                                                  : fmt::format("{}{}", kind, from_one(6));
  return fmt::format("layer{}.{}.{}.{}", from_one(2), words[4], part, words.back());
}

/// The modules of Transformers 5 have other names than its files, and a state_dict has the modules' names.
std::string published_vit_name(std::string name) {
  const auto replace = [&](std::string_view in_module, std::string_view in_file) {
    if (const size_t at = name.find(in_module); at != std::string::npos)
      name.replace(at, in_module.size(), in_file);
  };
  replace(".q_proj.", ".attention.query.");
  replace(".k_proj.", ".attention.key.");
  replace(".v_proj.", ".attention.value.");
  replace(".o_proj.", ".output.dense.");
  if (name.starts_with("vit.")) {
    replace("vit.layers.", "vit.encoder.layer.");
    replace(".mlp.fc1.", ".intermediate.dense.");
    replace(".mlp.fc2.", ".output.dense.");
  }
  return name;
}

}  // namespace

void take_torchvision_names(TensorFile& file, const std::string& source) {
  const bool is_transformers = has_name_ending(file, "embedder.embedder.convolution.weight");
  rename_tensors(file, source, [&](const std::string& name) {
    std::vector<std::string> words = split(name, ".");
    while (words.size() > 1 && has_word("module _orig_mod", words.front())) words.erase(words.begin());
    return is_transformers ? torchvision_name(words) : fmt::format("{}", fmt::join(words, "."));
  });
}

std::string common_prefix(const TensorFile& file) {
  std::map<std::string, size_t> counts;
  for (const auto& entry : file.tensors) {
    const std::string prefix = entry.first.substr(0, entry.first.find('.') + 1);
    if (2 * ++counts[prefix] > file.tensors.size()) return prefix;
  }
  return "";
}

std::string prefix_before(const std::string& name, const TensorFile& file) {
  if (file.tensors.contains(name)) return "";
  const std::string prefix = common_prefix(file);
  return file.tensors.contains(prefix + name) ? prefix : "";
}

std::string take_part_named(const std::string& prefix, TensorFile& file, const std::string& source) {
  std::vector<std::string> others;
  std::erase_if(file.tensors, [&](const auto& entry) {
    if (!entry.first.starts_with(prefix)) others.push_back(entry.first);
    return !entry.first.starts_with(prefix);
  });
  rename_tensors(file, source, [&](const std::string& name) { return name.substr(prefix.size()); });
  return fmt::format("the network of {} is the part whose names begin with \"{}\"{}", source, prefix,
                     others.empty() ? "" : ", and these tensors are left out: " + some_of(others));
}

void take_current_densenet_names(TensorFile& file, const std::string& source) {
  rename_tensors(file, source, [](std::string name) {
    for (const char* former : {".norm.1.", ".norm.2.", ".conv.1.", ".conv.2."}) {
      if (const size_t at = name.find(former); at != std::string::npos && name.starts_with("features.dense"))
        name.erase(at + std::string_view(".norm").size(), 1);
    }
    return name;
  });
}

void take_published_vit_names(TensorFile& file, const std::string& source) {
  const std::string body = has_name_ending(file, ".layer_scale1.lambda1") ? "dinov2." : "vit.";
  const bool is_bare_body = file.tensors.contains("embeddings.cls_token");
  if (!is_bare_body && !file.tensors.contains(body + "embeddings.cls_token")) return;
  rename_tensors(file, source, [&](const std::string& name) {
    return published_vit_name(is_bare_body ? body + name : name);
  });
  for (const char* unused : {"embeddings.mask_token", "pooler.dense.weight", "pooler.dense.bias"})
    file.tensors.erase(body + unused);
}

}  // namespace trainctl
