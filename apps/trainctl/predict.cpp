#include "apps/trainctl/command.h"
#include "apps/trainctl/hardware.h"
#include "apps/trainctl/inference_flags.h"
#include "data/folders.h"
#include "lib/core/error.h"
#include "lib/text/json.h"
#include "lib/text/text.h"

namespace trainctl {
namespace {

struct PredictOptions {
  InferenceOptions inference;
  std::vector<std::string> images;
  int top_k = 3;
  bool json = false;
};

int predict(const PredictOptions& options) {
  if (options.images.empty())
    refuse("predict needs a checkpoint and at least one image: trainctl predict CHECKPOINT IMAGE...");
  const Classifier classifier(options.inference);
  Json results = Json::array();
  classifier.classify(
      *unlabelled_images(options.images), real_hardware(), [&](int64_t index, std::span<const float> logits) {
        std::vector<int> ranking = ranked_classes(logits);
        ranking.resize(std::min<size_t>(ranking.size(), options.top_k));
        const std::vector<double> shares = probabilities(logits);
        Json top = Json::array();
        for (const int c : ranking)
          top.push_back(
              {{"class", classifier.card().class_names[c]}, {"index", c}, {"probability", shares[c]}});
        Json& result = results.emplace_back(Json{{"image", options.images[index]}});
        result.update(top.front());
        result["top"] = top;
        if (options.json) result["logits"] = std::vector(logits.begin(), logits.end());
      });
  if (options.json) {
    fmt::print("{}\n", json_text(results));
    return 0;
  }
  for (const Json& result : results) {
    std::string line = result["image"].get<std::string>() + ":";
    for (const Json& guess : result["top"]) {
      line += fmt::format("  {} {:.1f}%", guess["class"].get<std::string>(),
                          100 * guess["probability"].get<double>());
    }
    fmt::print("{}\n", printable(line));
  }
  return 0;
}

}  // namespace

Command predict_command() {
  const auto o = std::make_shared<PredictOptions>();
  return {"predict", "Classify image files with a checkpoint",
          "  trainctl predict runs/NAME/best.safetensors cat.jpg dog.png\n"
          "  trainctl predict runs/NAME photos/*.jpg --json",
          inference_flags(o->inference, o->json,
                          {texts_flag("images", o->images, "IMAGE", "JPEG, PNG, GIF, BMP or PNM files"),
                           number_flag("--top-k", o->top_k, {1}, "Classes to list for each image")}),
          [o] { return predict(*o); }};
}

}  // namespace trainctl
