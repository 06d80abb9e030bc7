#include "apps/trainctl/command.h"
#include "apps/trainctl/hardware.h"
#include "apps/trainctl/inference_flags.h"
#include "data/folders.h"
#include "lib/base/core/error.h"
#include "lib/commands/evaluate/predictions.h"

namespace trainctl {
namespace {

struct PredictOptions {
  InferenceOptions inference;
  std::vector<std::string> images;
  int top_k = 3;
  double min_probability = 0;
  std::string format;
  bool json = false;
  bool skip_bad_images = false;
};

PredictionFormat format_of(const PredictOptions& options) {
  if (options.json && !options.format.empty() && options.format != "json")
    refuse("--json and --format {} ask for two formats. Drop one", options.format);
  if (options.json || options.format == "json") return PredictionFormat::json;
  return options.format == "csv" ? PredictionFormat::csv : PredictionFormat::text;
}

int predict(const PredictOptions& options) {
  if (options.images.empty())
    refuse(
        "predict needs a checkpoint and at least one image or folder: trainctl predict CHECKPOINT PATH...");
  const PredictionFormat format = format_of(options);
  const TrainedModel model = open_checkpoint(options.inference.checkpoint);
  const Data data = read_unlabelled(options.images,
                                    {.skip_bad_images = options.skip_bad_images, .tones = model.card.tones});
  for (const std::string& problem : data.problems) print_note("skipped " + problem);
  PredictionPrinter printer(format, model, options.top_k, options.min_probability);
  const auto print = [&](int64_t index, std::span<const float> logits) {
    if (logits.empty())
      return print_note(fmt::format("skipped {}: it cannot be decoded", data.val->name(index)));
    printer.add(data.val->name(index), logits);
  };
  if (data.val->size() > 0) classify(model, *data.val, options.inference, real_hardware(), print);
  if (printer.count() == 0) refuse("none of the images can be read. Replace them");
  printer.finish();
  return 0;
}

}  // namespace

Command predict_command() {
  const auto o = std::make_shared<PredictOptions>();
  return {"predict", "Classify images, or folders of them, with a checkpoint",
          "  trainctl predict runs/NAME/best.safetensors cat.jpg dog.png\n"
          "  trainctl predict runs/NAME photos --format csv > answers.csv",
          inference_flags(
              o->inference, o->json,
              {texts_flag("images", o->images, "PATH", "Image files, or folders that have them at any depth"),
               number_flag("--top-k", o->top_k, {1}, "Classes to list for each image"),
               number_flag("--min-probability", o->min_probability, {0, 1},
                           "Give no class where the likeliest is below this"),
               choice_flag("--format", o->format, {"text", "json", "csv"}, "Form of the output (text)"),
               switch_flag("--skip-bad-images", o->skip_bad_images, "Name unreadable images and go on")}),
          [o] { return predict(*o); }};
}

}  // namespace trainctl
