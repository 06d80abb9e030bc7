#include "lib/commands/export/onnx_usage.h"

#include <cmath>

#include "lib/base/text/json.h"

// Each part repeats with Pillow what lib/base/image does, for one model's ModelCard.
namespace trainctl {
namespace {

constexpr const char* kUsageText = R"(import json, sys
import numpy as np, onnxruntime
from PIL import Image, ImageOps

session = onnxruntime.InferenceSession({file})
names = json.loads(session.get_modelmeta().custom_metadata_map["class_names"])

def classify(path):
    image = Image.open(path)
    shrink = max(1, min(image.size) * {detail:.6g})  # A large JPEG is decoded at a smaller size.
    image.draft(None, [side // max(k for k in (1, 2, 4, 8) if k <= shrink) for side in image.size])
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):
        image = Image.fromarray(np.uint8({deep}))
    image = {colours}.convert("RGB")
    w, h = image.size
{box}    image = image.resize(({width}, {height}), Image.{filter}, box)
    pixels = np.float32(image).transpose(2, 0, 1)[None]
{border}{answer}    return names[probabilities.argmax()], probabilities.max()

for path in sys.argv[1:]:
    print(path, *classify(path), sep="\t")
)";

std::string box_lines(const Resizing& resizing, const Shape& shape) {
  const double fraction = resizing.fraction_for(shape);
  if (resizing.fit == Fit::squash) return "    box = None\n";
  if (resizing.fit == Fit::pad)
    return fmt::format(R"(    s = max(w / {0}, h / {1})
    m = int(max({0} * s - w, {1} * s - h) / 2) + 1
    image = Image.fromarray(np.pad(image, [(m, m), (m, m), (0, 0)], "edge"))
    box = (m + (w - {0} * s) / 2, m + (h - {1} * s) / 2, m + (w + {0} * s) / 2, m + (h + {1} * s) / 2)
)",
                       shape.w, shape.h);
  if (!resizing.crop_fraction)
    return fmt::format(R"(    s = {2} * min(w / {0}, h / {1})
    x, y = max(0, (w - {0} * s) / 2), max(0, (h - {1} * s) / 2)
    box = (x, y, w - x, h - y)
)",
                       shape.w, shape.h, fraction);
  return fmt::format(R"(    s = max({2} / w, {3} / h)
    sw, sh = int(w * s + 1e-6), int(h * s + 1e-6)
    x, y = round((sw - {0}) / 2), round((sh - {1}) / 2)
    box = (x * w / sw, y * h / sh, (x + {0}) * w / sw, (y + {1}) * h / sh)
)",
                     shape.w, shape.h, std::floor(shape.w / fraction), std::floor(shape.h / fraction));
}

std::string border_lines(const Resizing& resizing, const Shape& shape) {
  if (resizing.fit != Fit::pad) return "";
  return fmt::format(R"(    pixels[:, :, abs(2 * np.arange({1}) + 1 - {1}) * s > h] = 0
    pixels[..., abs(2 * np.arange({0}) + 1 - {0}) * s > w] = 0
)",
                     shape.w, shape.h);
}

/// With several views it is their logits that are averaged.
std::string answer_lines(const ModelCard& card) {
  if (card.tta == 0)
    return "    probabilities = session.run([\"probabilities\"], {\"images\": pixels})[0][0]\n";
  const char* shifts =
      card.tta < kMostTta ? "" : R"(    wider = np.pad(pixels, [(0, 0), (0, 0), (1, 1), (1, 1)], "reflect")
    pixels = np.concatenate([pixels, pixels, wider[..., :-2, :-2], wider[..., 2:, 2:]])
)";
  return fmt::format(
      R"({}    logits = session.run(["logits"], {{"images": np.concatenate([pixels, pixels[..., ::-1]])}})[0].mean(0)
    probabilities = np.exp((logits - logits.max()) / {})
    probabilities /= probabilities.sum()
)",
      shifts, card.temperature);
}

}  // namespace

std::string onnx_usage(const ModelCard& card, const std::string& file) {
  const Shape& shape = card.spec.image;
  const std::vector<int>& range = card.tones.range;
  using fmt::arg;
  return fmt::format(
      fmt::runtime(kUsageText), arg("file", json_text(file)),
      arg("detail", Framing{shape, std::nullopt, card.resizing}.spare_detail(1, 1)),
      arg("deep", range.empty() ? "np.asarray(image) >> 8"
                                : fmt::format("np.clip((np.float32(image) - {}) / {}, 0, 1) * 255 + 0.5",
                                              range[0], range[1] - range[0])),
      arg("colours",
          card.tones.alpha == Alpha::drop
              ? "image"
              : R"(Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")))"),
      arg("box", box_lines(card.resizing, shape)), arg("width", shape.w), arg("height", shape.h),
      arg("filter", card.resizing.filter == Filter::bicubic ? "BICUBIC" : "BILINEAR"),
      arg("border", border_lines(card.resizing, shape)), arg("answer", answer_lines(card)));
}

}  // namespace trainctl
