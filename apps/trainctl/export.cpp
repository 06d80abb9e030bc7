#include "apps/trainctl/command.h"
#include "apps/trainctl/inference_flags.h"
#include "lib/base/os/outputs.h"
#include "lib/base/text/json.h"
#include "lib/base/text/text.h"
#include "lib/base/text/units.h"
#include "lib/commands/export/onnx.h"
#include "lib/commands/export/onnx_usage.h"
#include "lib/commands/export/pytorch.h"

namespace trainctl {
namespace {

struct ExportOptions {
  std::string checkpoint, file;
};

int export_model(const ExportOptions& options) {
  const bool is_onnx = lower_case(options.file).ends_with(".onnx");
  if (!is_onnx && !options.file.ends_with(".py"))
    refuse(
        "export needs a checkpoint, and then a file whose name ends in .onnx or .py: trainctl export "
        "runs/NAME model.onnx");
  check_writable(options.file);
  check_replaceable(options.file, is_onnx ? kOnnxOutput : kModuleOutput);
  if (std::error_code absent; fs::equivalent(options.file, options.checkpoint, absent))
    refuse("{} is the checkpoint itself. Choose another name for the exported model", options.file);
  const TrainedModel model = open_checkpoint(options.checkpoint);
  const std::string content = is_onnx ? as_onnx(model) : as_pytorch(model);
  write_file_atomically(options.file, {bytes_of(content)});
  const ModelSpec& spec = model.card.spec;
  std::vector lines{
      fmt::format("{}: {}, {}", printable(options.file), printable(spec.network),
                  human_bytes(static_cast<double>(content.size()))),
      fmt::format("input   images  float32, N x 3 x {} x {}, {}", spec.image.h, spec.image.w,
                  is_onnx ? "RGB from 0 to 255" : "RGB from 0 to 1, less MEAN and over STD"),
      fmt::format("output  logits  float32, N x {}", spec.classes),
      is_onnx ? fmt::format("output  probabilities  float32, N x {}", spec.classes)
              : fmt::format("weights load({}) returns the module with them", json_text(options.checkpoint)),
      "prepare " + preparation_of(model.card)};
  if (is_onnx)
    lines.emplace_back(
        "This script gives the answers of `trainctl predict`. It needs numpy, onnxruntime and pillow.");
  // For an ONNX file, the whole output is a script that can be saved and run.
  for (const std::string& line : lines) fmt::print("{}{}\n", is_onnx ? "# " : "", line);
  if (is_onnx) fmt::print("{}", onnx_usage(model.card, options.file));
  return 0;
}

}  // namespace

Command export_command() {
  const auto o = std::make_shared<ExportOptions>();
  return {"export",
          "Write a checkpoint as an ONNX model or a PyTorch module",
          "  trainctl export runs/NAME model.onnx\n"
          "  trainctl export runs/NAME model.py",
          {text_flag("checkpoint", o->checkpoint, "FILE", kCheckpointHelp),
           text_flag("file", o->file, "FILE.onnx|FILE.py", "What to write")},
          [o] { return export_model(*o); }};
}

}  // namespace trainctl
