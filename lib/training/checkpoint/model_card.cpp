#include "lib/training/checkpoint/model_card.h"

#include <algorithm>

#include "lib/base/core/error.h"
#include "lib/base/core/whole_number.h"
#include "lib/base/text/json.h"
#include "lib/engine/layers/stored_graph.h"
#include "lib/training/checkpoint/guessed_card.h"
#include "models/imported_name.h"

namespace trainctl {
namespace {

constexpr const char* kCardKey = "trainctl";
constexpr const char* kGraphKey = "trainctl-graph";
constexpr int kFormat = 1;

/// The value that has this name.
template <class T>
T named(const std::vector<std::string>& names, const std::string& name, const std::string& source) {
  const auto found = std::find(names.begin(), names.end(), name);
  if (found == names.end())
    refuse("{} prepares images by \"{}\". Read it with a newer trainctl", source, name);
  return static_cast<T>(found - names.begin());
}

Json json_of(const DataSpec& data) {
  return {{"dataset", data.dataset},
          {"data-dir", data.data_dir},
          {"data-train", data.data_train},
          {"data-val", data.data_val},
          {"num-val-examples", data.val_limit},
          {"seed", data.seed},
          {"skip-bad-images", data.skip_bad_images},
          {"val-dir", data.val_dir},
          {"labels", data.labels},
          {"val-labels", data.val_labels},
          {"label-column", data.label_column},
          {"split-rules", static_cast<int>(data.split_rules) + 1},
          {"class-depth", data.class_depth.value_or(0)},
          {"val-fraction", data.val_fraction},
          {"held-out", data.held_out},
          {"classes", data.classes}};
}

DataSpec data_of(const Json& json, const std::string& source) {
  const int rules = whole_number<int>(json.value("split-rules", Json(1)), source);
  const int depth = whole_number<int>(json.value("class-depth", Json(0)), source);
  return {
      .dataset = json.at("dataset"),
      .data_dir = json.at("data-dir"),
      .val_limit = whole_number<int64_t>(json.at("num-val-examples"), source),
      .seed = whole_number<uint64_t>(json.at("seed"), source),
      .data_train = json.at("data-train"),
      .data_val = json.at("data-val"),
      .skip_bad_images = json.at("skip-bad-images"),
      .val_dir = json.value("val-dir", ""),
      .labels = json.value("labels", ""),
      .val_labels = json.value("val-labels", ""),
      .label_column = json.value("label-column", ""),
      .val_fraction = json.value("val-fraction", DataSpec().val_fraction),
      .split_rules = static_cast<SplitRules>(std::clamp(rules - 1, 0, static_cast<int>(SplitRules::third))),
      .held_out = json.value("held-out", ""),
      .classes = whole_number<int>(json.value("classes", Json(0)), source),
      .class_depth = depth > 0 ? std::optional(depth) : std::nullopt};
}

}  // namespace

Normalization Normalization::usual_for(const Shape& image) {
  if (is_small_image(image)) return {{125.307, 122.961, 113.8575}, {62.985, 62.0925, 66.708}};
  return {{123.675, 116.28, 103.53}, {58.395, 57.12, 57.375}};
}

PixelStatistics Normalization::as_statistics() const {
  PixelStatistics statistics;
  for (int c = 0; c < kImageChannels; ++c) {
    statistics.mean[c] = static_cast<float>(mean.at(c));
    statistics.deviation[c] = static_cast<float>(deviation.at(c));
  }
  return statistics;
}

bool ModelCard::is_sound() const {
  const auto within = [](int value, int most) { return value >= 1 && value <= most; };
  const auto& [mean, deviation] = normalization;
  const double fraction = resizing.crop_fraction.value_or(1);
  const bool has_model =
      spec.graph ? spec.graph->input_shape() == spec.image && spec.graph->classes() == spec.classes
                 : is_in_zoo(spec.network) || is_imported(spec.network);
  return has_model && (spec.classes == 0 || within(spec.classes, kMostClasses)) &&
         within(spec.growth_rate, kMostGrowthRate) && within(spec.image.h, kMostImageSide) &&
         within(spec.image.w, kMostImageSide) && spec.image.c == kImageChannels && mean.size() == 3 &&
         deviation.size() == 3 && *std::min_element(deviation.begin(), deviation.end()) > 0 &&
         fraction >= kLeastCropFraction && fraction <= 1 && tones.is_sound() && spec.width >= kLeastWidth &&
         spec.width <= kMostWidth && tta >= 0 && tta <= kMostTta && temperature > 0;
}

bool are_their_positions(const std::vector<std::string>& names) {
  return std::ranges::all_of(
      names, [&](const std::string& name) { return name == std::to_string(&name - names.data()); });
}

std::optional<std::vector<int>> ModelCard::outputs_named(const std::vector<std::string>& classes) const {
  if (class_names.empty() || are_their_positions(class_names) != are_their_positions(classes))
    return std::nullopt;
  std::map<std::string_view, int> output_of;
  for (const std::string& name : class_names) output_of.emplace(name, &name - class_names.data());
  std::vector<int> outputs;
  outputs.reserve(classes.size());
  for (const std::string& name : classes) outputs.push_back(output_of.try_emplace(name, kNone).first->second);
  return outputs;
}

std::string ModelCard::to_text() const {
  Json json{{"format", kFormat},
            {"network", spec.network},
            {"num-classes", spec.classes},
            {"growth-rate", spec.growth_rate},
            {"image-shape", {spec.image.c, spec.image.h, spec.image.w}},
            {"rgb-mean", normalization.mean},
            {"rgb-std", normalization.deviation},
            {"class-names", class_names},
            {"epoch", epoch},
            {"resize", fit_names()[static_cast<size_t>(resizing.fit)]},
            {"interpolation", filter_names()[static_cast<size_t>(resizing.filter)]},
            {"alpha", alpha_names()[static_cast<size_t>(tones.alpha)]},
            {"pixel-range", tones.range},
            {"width", spec.width},
            {"tta", tta}};
  if (resizing.crop_fraction) json["crop-fraction"] = *resizing.crop_fraction;
  if (temperature != 1) json["temperature"] = temperature;
  if (!trained_on.empty()) json["trained-on"] = trained_on;
  if (data) json["data"] = json_of(*data);
  if (validation) {
    json["validation"] = {{"accuracy", validation->accuracy},
                          {"tta", validation->tta},
                          {"bfloat16", validation->bfloat16},
                          {"fingerprint", validation->fingerprint}};
  }
  return json_text(json);
}

ModelCard ModelCard::from_text(std::string_view text, const std::string& source,
                               std::shared_ptr<const Graph> graph) {
  try {
    const Json json = parse_json(text, source);
    check_format(json.at("format"), kFormat, source);
    const auto whole = [&](const Json& value) { return whole_number<int>(value, source); };
    const Json& image = json.at("image-shape");
    ModelCard card{{json.at("network"),
                    whole(json.at("num-classes")),
                    {1, whole(image.at(1)), whole(image.at(2)), whole(image.at(0))},
                    whole(json.at("growth-rate"))},
                   {json.at("rgb-mean"), json.at("rgb-std")},
                   json.at("class-names"),
                   std::nullopt,
                   whole(json.at("epoch"))};
    // A card that lacks one of these keys was written when images had only that treatment.
    card.resizing = {named<Fit>(fit_names(), json.value("resize", "crop"), source),
                     named<Filter>(filter_names(), json.value("interpolation", "bilinear"), source)};
    if (json.contains("crop-fraction")) card.resizing.crop_fraction = json["crop-fraction"].get<double>();
    card.tones.alpha = named<Alpha>(alpha_names(), json.value("alpha", "drop"), source);
    for (const Json& value : json.value("pixel-range", Json::array()))
      card.tones.range.push_back(whole(value));
    card.spec.graph = std::move(graph);
    card.spec.width = json.value("width", 1.0);
    card.tta = whole(json.value("tta", Json(0)));
    card.temperature = json.value("temperature", 1.0);
    card.trained_on = json.value("trained-on", "");
    if (json.contains("data")) card.data = data_of(json["data"], source);
    if (const Json then = json.value("validation", Json()); !then.is_null())
      card.validation = {then.at("accuracy"), whole(then.at("tta")), then.at("bfloat16"),
                         then.at("fingerprint")};
    if (card.is_sound()) return card;
    refuse("{} describes a model that this trainctl cannot build. Read it with a newer one", source);
  } catch (const Json::exception& error) {
    refuse("{} has a damaged description of its model ({}). Copy it again", source, error.what());
  }
}

std::shared_ptr<const Graph> graph_in(const std::map<std::string, std::string>& metadata,
                                      const std::string& source) {
  const auto stored = metadata.find(kGraphKey);
  return stored == metadata.end() ? nullptr
                                  : std::make_shared<Graph>(graph_from_text(stored->second, source));
}

void attach_graph(TensorFile& file, const Graph& graph) { file.metadata[kGraphKey] = graph_to_text(graph); }

void attach_card(TensorFile& file, const ModelCard& card) {
  if (card.spec.graph) attach_graph(file, *card.spec.graph);
  file.metadata[kCardKey] = card.to_text();
  file.metadata["format"] = "pt";  // Hugging Face's loaders ask for this.
}

bool has_own_card(const TensorFile& file) { return file.metadata.contains(kCardKey); }

std::optional<ModelCard> card_of(const TensorFile& file, const std::string& source) {
  if (!has_own_card(file)) return guessed_card(file);
  ModelCard card = ModelCard::from_text(file.metadata.at(kCardKey), source, graph_in(file.metadata, source));
  if (!card.spec.graph && is_imported(card.spec.network))
    refuse("{} has lost the graph of its imported network. Copy it again", source);
  return card;
}

}  // namespace trainctl
