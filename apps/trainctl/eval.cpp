#include "apps/trainctl/command.h"
#include "apps/trainctl/hardware.h"
#include "apps/trainctl/inference_flags.h"
#include "lib/base/core/error.h"
#include "lib/base/os/outputs.h"
#include "lib/commands/evaluate/class_matching.h"
#include "lib/commands/evaluate/own_data.h"
#include "lib/commands/evaluate/page.h"
#include "lib/commands/evaluate/summary.h"
#include "lib/training/config/options.h"

namespace trainctl {
namespace {

struct EvalOptions {
  InferenceOptions inference;
  DataSpec data{.use = DataSpec::Use::testing};
  std::optional<int> top_k;
  bool json = false, takes_test = false;
  std::string html;
};

int eval(const EvalOptions& options) {
  if (options.inference.checkpoint.empty())
    refuse("eval needs a checkpoint, such as runs/NAME/best.safetensors");
  if (!options.html.empty()) {
    check_writable(options.html);
    check_replaceable(options.html, kPageOutput);
  }
  const TrainedModel model = open_checkpoint(options.inference.checkpoint);
  Data data =
      open_evaluation_data(options.data, options.takes_test, model.card, options.inference.checkpoint);
  const std::vector<int> outputs = match_classes(model, data);
  const auto kept =
      options.takes_test ? std::nullopt : cross_validated_logits(model, data, options.inference.checkpoint);
  if (kept && options.inference.tta.value_or(0) > 0)
    refuse("a cross-validation has one view of each image. Drop --tta, or pass other images as --data-dir");
  for (const std::string& notice : data.notices) print_note(notice);
  const LogitsSource computed = [&](const LogitsVisitor& visit) {
    classify(model, *data.val, options.inference, real_hardware(), visit);
  };
  const Evaluation result =
      evaluate(model, *data.val, outputs, kept.value_or(computed), options.top_k.value_or(1));
  if (const auto reason = reason_for_other_score(model.card, *data.val, result.totals, options.inference))
    print_note(*reason);
  fmt::print("{}", (options.json ? summary_json : summary_text)(result, model.class_names, options.top_k));
  if (!options.html.empty()) {
    write_file_atomically(
        options.html,
        {bytes_of(evaluation_page(result, model, *data.val, options.inference.checkpoint, options.top_k))});
  }
  return 0;
}

}  // namespace

Command eval_command() {
  const auto o = std::make_shared<EvalOptions>();
  return {
      "eval", "Score a checkpoint, by class, and show what it confuses",
      "  trainctl eval runs/NAME --html report.html\n"
      "  trainctl eval runs/NAME --data-dir other-photos --json",
      inference_flags(
          o->inference, o->json,
          {choice_flag("--dataset", o->data.dataset, dataset_names(), "Kind of data"),
           text_flag("--data-dir", o->data.data_dir, "DIR",
                     "Other data than the checkpoint's own validation set"),
           text_flag("--data-val", o->data.data_val, "FILE", "The same, as a RecordIO file"),
           text_flag("--labels", o->data.labels, "FILE",
                     "A CSV or list of files and their labels (found in --data-dir)"),
           text_flag("--label-column", o->data.label_column, "NAME",
                     "The labels' column there, by name or from 1"),
           number_flag("--class-depth", o->data.class_depth, {1, 16},
                       "How many levels down the class folders are (the run's)"),
           switch_flag("--test", o->takes_test, "Score the data's test part, and not its validation part"),
           text_flag("--html", o->html, "FILE",
                     "Also write a page with the most confident mistakes as pictures"),
           number_flag("--num-val-examples", o->data.val_limit, {}, "Use at most the first N examples"),
           switch_flag("--skip-bad-images", o->data.skip_bad_images, "Go on past unreadable images"),
           number_flag("--top-k", o->top_k, {1}, "Also count a label among the K likeliest")}),
      [o] { return eval(*o); }};
}

}  // namespace trainctl
