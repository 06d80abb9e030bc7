#include "apps/trainctl/command.h"
#include "apps/trainctl/hardware.h"
#include "apps/trainctl/inference_flags.h"
#include "lib/config/options.h"
#include "lib/core/error.h"
#include "lib/text/json.h"
#include "lib/text/table.h"
#include "lib/text/terminal.h"
#include "lib/text/units.h"

namespace trainctl {
namespace {

constexpr size_t kWidestPrintedMatrix = 20;
constexpr size_t kWidestJsonMatrix = 2000;

struct EvalOptions {
  InferenceOptions inference;
  DataSpec data{.use = DataSpec::Use::testing};
  std::optional<int> top_k;
  bool json = false;
};

/// Without flags, the very examples that the checkpoint was validated on.
DataSpec choose_data(const DataSpec& flags, const ModelCard& card) {
  const bool names_files = !flags.data_dir.empty() || !flags.data_val.empty();
  if (!card.data) {
    if (!names_files && flags.dataset == "auto")
      refuse("this checkpoint does not name its data. Pass --data-dir");
    return flags;
  }
  std::error_code absent;
  const bool same =
      names_files ? fs::equivalent(flags.data_dir, card.data->data_dir, absent) : flags.dataset == "auto";
  DataSpec spec = same ? *card.data : flags;
  if (same) spec.use = DataSpec::Use::validation;
  if (flags.val_limit != 0 || names_files) spec.val_limit = flags.val_limit;
  spec.seed = card.data->seed;
  spec.skip_bad_images = spec.skip_bad_images || flags.skip_bad_images;
  return spec;
}

Json summarize(const Evaluation& result, const std::vector<std::string>& names, std::optional<int> top_k) {
  const Metrics& totals = result.totals;
  Json json{{"examples", static_cast<int64_t>(totals.examples)},
            {"accuracy", totals.correct / totals.examples},
            {"loss", totals.loss / totals.examples}};
  if (top_k) json["top_k_accuracy"] = totals.correct_top_k / totals.examples;
  std::vector<int64_t> examples(names.size());
  std::vector<int64_t> correct(names.size());
  std::vector matrix(names.size() <= kWidestJsonMatrix ? names.size() : 0, examples);
  for (const auto& [classes, count] : result.confusion) {
    examples[classes.first] += count;
    if (classes.first == classes.second) correct[classes.first] = count;
    if (!matrix.empty()) matrix[classes.first][classes.second] = count;
  }
  for (size_t c = 0; c < names.size(); ++c) {
    const Json accuracy =
        examples[c] > 0 ? Json(static_cast<double>(correct[c]) / static_cast<double>(examples[c])) : Json();
    json["per_class"].push_back({{"name", names[c]}, {"examples", examples[c]}, {"accuracy", accuracy}});
  }
  json["confusion_matrix"] = matrix.empty() ? Json() : Json(matrix);
  return json;
}

void print_text(const Json& summary, std::optional<int> top_k) {
  const auto percent = [](const Json& value) {
    return value.is_null() ? "-" : fmt::format("{:.2f}%", 100 * value.get<double>());
  };
  fmt::print("accuracy {} on {}, loss {:.4f}\n", percent(summary["accuracy"]),
             counted(summary["examples"], "image"), summary["loss"].get<double>());
  if (top_k) fmt::print("top-{} accuracy {}\n", *top_k, percent(summary["top_k_accuracy"]));
  const Json& classes = summary["per_class"];
  const bool with_matrix = classes.size() <= kWidestPrintedMatrix;
  Table table{{{"", "class", "images", "accuracy"}}, 2};
  for (size_t c = 0; c < classes.size(); ++c) {
    table.rows.push_back({std::to_string(c), classes[c]["name"], classes[c]["examples"].dump(),
                          percent(classes[c]["accuracy"])});
    if (!with_matrix) continue;
    table.rows.front().push_back(fmt::format("as {}", c));
    for (const Json& count : summary["confusion_matrix"][c]) table.rows.back().push_back(count.dump());
  }
  fmt::print("\n{}{}", table.as_text(),
             with_matrix ? "" : "\nThe confusion matrix is too wide to print; --json has it.\n");
}

int eval(const EvalOptions& options) {
  if (options.inference.checkpoint.empty())
    refuse("eval needs a checkpoint, such as runs/NAME/best.safetensors");
  const Classifier classifier(options.inference);
  const Data data = open_data(choose_data(options.data, classifier.card()));
  for (const std::string& notice : data.notices) print_note(notice);
  const Evaluation result = evaluate(classifier, data, real_hardware(), options.top_k.value_or(1));
  const Json summary = summarize(result, classifier.card().class_names, options.top_k);
  if (options.json) {
    fmt::print("{}\n", json_text(summary));
  } else {
    print_text(summary, options.top_k);
  }
  return 0;
}

}  // namespace

Command eval_command() {
  const auto o = std::make_shared<EvalOptions>();
  return {"eval", "Print a checkpoint's accuracy, by class, and its confusion matrix",
          "  trainctl eval runs/NAME/best.safetensors\n"
          "  trainctl eval runs/NAME --data-dir other-photos --json",
          inference_flags(
              o->inference, o->json,
              {choice_flag("--dataset", o->data.dataset, dataset_names(), "Kind of data"),
               text_flag("--data-dir", o->data.data_dir, "DIR",
                         "Other data than the checkpoint's own validation set"),
               text_flag("--data-val", o->data.data_val, "FILE", "The same, as a RecordIO file"),
               number_flag("--num-val-examples", o->data.val_limit, {}, "Use at most the first N examples"),
               switch_flag("--skip-bad-images", o->data.skip_bad_images, "Go on past unreadable images"),
               number_flag("--top-k", o->top_k, {1}, "Also count a label among the K likeliest")}),
          [o] { return eval(*o); }};
}

}  // namespace trainctl
