#include "lib/training/checkpoint/hub_config.h"

#include "lib/base/core/whole_number.h"
#include "lib/base/os/text_file.h"
#include "lib/base/text/json.h"
#include "lib/training/checkpoint/hub_network.h"

namespace trainctl {
namespace {

using nlohmann::json;  // Its objects are trees, which suits a key for each class.

json read_config(const fs::path& file) {
  constexpr size_t kMostBytes = 64 << 20;
  const std::string text = read_utf8(file, kMostBytes);
  check_json_size(text, file.string(), kMostClasses);
  return json::parse(text);
}

int side_of(const json& value) { return whole_number<int>(value, "its image size"); }

/// The library's figures are on a scale where 1 is a pixel value of `white`.
void take_normalization(ModelCard& card, const json& mean, const json& deviation, double white = 255) {
  card.normalization = {mean, deviation};
  for (std::vector<double>* values : {&card.normalization.mean, &card.normalization.deviation}) {
    for (double& value : *values) value = std::round(value * white * 1e6) / 1e6;
  }
}

Filter filter_of(const json& name, const json& bilinear, const json& bicubic) {
  if (name != bilinear && name != bicubic)
    refuse("it resizes by {}, which trainctl does not have", name.dump());
  return name == bicubic ? Filter::bicubic : Filter::bilinear;
}

void take_timm(ModelCard& card, const json& config) {
  const json& images = config.contains("pretrained_cfg") ? config["pretrained_cfg"] : config;
  const json& size = images.at("input_size");
  card.spec.image = {1, side_of(size.at(1)), side_of(size.at(2)), side_of(size.at(0))};
  take_normalization(card, images.at("mean"), images.at("std"));
  const std::string mode = images.value("crop_mode", "center");
  card.resizing = {mode == "squash"   ? Fit::squash
                   : mode == "border" ? Fit::pad
                                      : Fit::crop,
                   filter_of(images.value("interpolation", "bicubic"), "bilinear", "bicubic"),
                   images.value("crop_pct", 0.875)};
  for (const json* holder : {&images, &config}) {
    for (const char* key : {"labels", "label_names"}) {
      if (holder->value(key, json()).is_array()) holder->at(key).get_to(card.class_names);
    }
  }
}

/// Transformers gives a size as one number, or as an object of a height and a width.
Shape image_of(const json& size) {
  const auto side = [&](const char* key) { return side_of(size.is_object() ? size.at(key) : size); };
  return {1, side("height"), side("width"), kImageChannels};
}

int shortest_edge_of(const json& size) { return side_of(size.is_object() ? size.at("shortest_edge") : size); }

/// As the three processors do that the zoo's networks use: ConvNeXt's for ResNets, BiT's for DINOv2, and
/// ViT's.
void take_framing(ModelCard& card, const json& images, const std::string& processor) {
  constexpr int kLeastSideToSquash = 384;
  const json& size = images.at("size");
  const bool is_bit = processor.starts_with("Bit");
  const Filter filter = filter_of(images.value("resample", is_bit ? 3 : 2), 2, 3);
  if (processor.starts_with("ConvNext")) {
    const int side = shortest_edge_of(size);
    card.spec.image = {1, side, side, kImageChannels};
    card.resizing = {side < kLeastSideToSquash ? Fit::crop : Fit::squash, filter,
                     images.value("crop_pct", 0.875)};
  } else if (is_bit && images.value("do_center_crop", true)) {
    card.spec.image = image_of(images.at("crop_size"));
    card.resizing = {
        Fit::crop, filter,
        static_cast<double>(std::min(card.spec.image.h, card.spec.image.w)) / shortest_edge_of(size)};
  } else if (processor.starts_with("ViT") && images.value("do_center_crop", json()) != true) {
    card.spec.image = image_of(size);
    card.resizing = {Fit::squash, filter};
  } else {
    refuse("its {:.60} frames images in a way that trainctl does not know", json(processor).dump());
  }
}

void take_transformers(ModelCard& card, const json& config, const fs::path& preprocessor) {
  const json names = config.value("id2label", json::object());
  for (size_t c = 0; c < names.size(); ++c) card.class_names.push_back(names.at(std::to_string(c)));
  if (!fs::exists(preprocessor)) return;
  const json images = read_config(preprocessor);
  const json& type = config.at("model_type");
  const char* usual = type == "resnet"   ? "ConvNext"
                      : type == "dinov2" ? "Bit"
                      : type == "vit"    ? "ViT"
                                         : "processor";
  take_framing(card, images,
               images.value("image_processor_type", images.value("feature_extractor_type", usual)));
  const bool normalizes = images.value("do_normalize", true);
  const double factor = images.value("do_rescale", true) ? images.value("rescale_factor", 1 / 255.0) : 1;
  if (factor <= 0) refuse("its rescale_factor is not positive");
  take_normalization(card, normalizes ? images.at("image_mean") : json{0, 0, 0},
                     normalizes ? images.at("image_std") : json{1, 1, 1}, 1 / factor);
}

/// For weights whose tensors fit no network of the zoo, only the config says how many classes they have.
ModelCard card_for_imported(const std::string& network, const json& config) {
  const json classes = config.value("num_classes", json(config.value("id2label", json::object()).size()));
  return {{network, whole_number<int>(classes, "its number of classes"), kLargeImage},
          Normalization::usual_for(kLargeImage)};
}

/// ResNets and SqueezeNets have another stem for small images.
bool changes_stem(const ModelSpec& from, const ModelSpec& to) {
  return (from.network.starts_with("resnet") || from.network.starts_with("squeezenet")) &&
         is_small_image(from.image) != is_small_image(to.image);
}

std::string described(const ModelCard& card) {
  return fmt::format("{}x{} pixels, {}, {} {:g}{}", card.spec.image.h, card.spec.image.w,
                     filter_names()[static_cast<size_t>(card.resizing.filter)],
                     fit_names()[static_cast<size_t>(card.resizing.fit)],
                     card.resizing.fraction_for(card.spec.image),
                     card.class_names.empty() ? "" : ", and the classes' names");
}

}  // namespace

std::vector<std::string> take_hub_config(std::optional<ModelCard>& card, const fs::path& folder,
                                         const std::string& imported) {
  const fs::path file = folder / kHubConfigFile;
  if (!fs::exists(file)) return {};
  std::vector<std::string> notices;
  const auto succeeds = [&](const auto& work) {
    const auto unused = [&](const std::exception& cause) {
      notices = {fmt::format("{} is not used: {}", file.string(), cause.what())};
      return false;
    };
    try {
      work();
      return true;
    } catch (const json::exception& error) {
      return unused(error);
    } catch (const Error& error) {
      return unused(error);
    }
  };
  json config;
  if (!succeeds([&] { config = read_config(file); })) return notices;
  const bool is_timm = config.contains("architecture");
  if (!is_timm && !config.contains("model_type")) return {};
  if (imported.empty()) check_hub_network(config, card, file.string());
  if (!card && imported.empty()) return {};
  succeeds([&] {
    const ModelCard guess = card ? *card : card_for_imported(imported, config);
    ModelCard taken = guess;
    is_timm ? take_timm(taken, config) : take_transformers(taken, config, folder / kPreprocessorFile);
    if (!taken.is_sound() || changes_stem(guess.spec, taken.spec))
      refuse("its images do not suit these weights");
    if (std::ssize(taken.class_names) != taken.spec.classes) taken.class_names.clear();
    card = taken;
    notices = {fmt::format("from {}: {}", file.string(), described(taken))};
  });
  return notices;
}

}  // namespace trainctl
