#include "lib/commands/evaluate/own_data.h"

#include "lib/base/core/error.h"
#include "lib/base/core/fingerprint.h"
#include "lib/training/record/cross_validation.h"
#include "lib/training/record/record.h"
#include "lib/training/record/resume.h"
#include "lib/training/record/run_folder.h"

namespace trainctl {
namespace {

bool names_files(const DataSpec& spec) {
  return !spec.data_dir.empty() || !spec.data_val.empty() || !spec.data_train.empty();
}

fs::path run_folder_of(const fs::path& checkpoint) {
  return fs::is_directory(checkpoint) ? checkpoint : fs::absolute(checkpoint).parent_path();
}

/// With the paths of the run beside the checkpoint, if there is one. Its save has them in absolute form.
DataSpec located(DataSpec spec, const fs::path& checkpoint) {
  const fs::path folder = run_folder_of(checkpoint);
  if (names_files(spec)) return spec;
  try {
    const Json record =
        fs::exists(folder / kResumeFile) ? read_saved_run(folder).record : read_record(folder / kResultFile);
    const Json& config = record.at("config");
    if (config.at("dataset") != spec.dataset) return spec;
    const auto paths = spec.paths();
    size_t next = 0;
    for (const char* key : {"data-dir", "data-train", "data-val", "val-dir", "labels", "val-labels"})
      *paths.at(next++) = as_typed(config.value(key, Json()), "");
  } catch (const std::exception&) {  // With no record to read, data that needs a path is asked for.
  }
  return spec;
}

bool is_its_validation(const ModelCard& card, const Dataset& images) {
  return card.validation && card.validation->fingerprint == hexadecimal(images.fingerprint());
}

/// The images that the run held out, if `spec` names a copy of its data.
std::optional<Data> held_out_of_a_copy(DataSpec spec, const ModelCard& card) {
  if (card.data->held_out.empty() || !card.validation) return std::nullopt;
  spec.use = DataSpec::Use::validation;
  spec.held_out = card.data->held_out;
  spec.split_rules = card.data->split_rules;
  spec.val_limit = card.data->val_limit;
  spec.skip_bad_images = spec.skip_bad_images || card.data->skip_bad_images;
  if (spec.label_column.empty()) spec.label_column = card.data->label_column;
  try {
    Data data = open_data(spec);
    if (is_its_validation(card, *data.val)) return data;
  } catch (const Error&) {  // It is other data, whose own faults show when it is opened as that.
  }
  return std::nullopt;
}

}  // namespace

Data open_evaluation_data(const DataSpec& given, bool takes_test, const ModelCard& card,
                          const fs::path& checkpoint) {
  DataSpec flags = given;
  flags.tones = card.tones;
  if (takes_test) flags.use = DataSpec::Use::test_part;
  if (takes_test && flags.val_limit != 0)
    refuse("--test scores the whole test part. Drop --num-val-examples");
  if ((!flags.labels.empty() || !flags.label_column.empty()) && flags.data_dir.empty())
    refuse("--labels and --label-column need the images' folder. Pass --data-dir");
  const bool names_data = names_files(flags) || flags.dataset != "auto";
  if (!card.data) {
    if (!names_data) refuse("this checkpoint does not name its data. Pass --data-dir");
    return open_data(flags);
  }
  flags.seed = card.data->seed;
  flags.classes = card.data->classes;
  if (!flags.class_depth && flags.labels.empty() && !flags.data_dir.empty()) {
    flags.class_depth = card.data->class_depth;
    flags.inherits_class_depth = true;
  }
  DataSpec own = located(*card.data, checkpoint);
  std::error_code absent;
  const bool is_own =
      !names_data || (fs::equivalent(flags.data_dir, own.data_dir, absent) &&
                      (flags.labels.empty() || fs::equivalent(flags.labels, own.labels, absent)) &&
                      (flags.label_column.empty() || flags.label_column == own.label_column) &&
                      flags.class_depth == own.class_depth);
  if (!is_own) {
    std::optional<Data> copy =
        flags.val_limit == 0 && !takes_test ? held_out_of_a_copy(flags, card) : std::nullopt;
    return copy ? std::move(*copy) : open_data(flags);
  }
  if (!names_files(own) && is_of_image_files(own.dataset))
    refuse(
        "a run's record says where its data lies, and there is none to read beside {}. Pass "
        "--data-dir",
        checkpoint.string());
  own.use = takes_test ? DataSpec::Use::test_part : DataSpec::Use::validation;
  own.tones = card.tones;
  if (flags.val_limit != 0 || names_data) own.val_limit = flags.val_limit;
  own.skip_bad_images = own.skip_bad_images || flags.skip_bad_images;
  Data data = open_data(own);
  if (takes_test) return data;
  if (card.validation && !data.holds_nothing_out && own.val_limit == card.data->val_limit &&
      !is_its_validation(card, *data.val))
    data.notices.emplace_back(
        "the validation images have changed since the run, so the score may differ from its own");
  return data;
}

std::optional<LogitsSource> cross_validated_logits(const TrainedModel& model, Data& data,
                                                   const fs::path& checkpoint) {
  const ModelCard& card = model.card;
  if (!data.holds_nothing_out &&
      !(card.data && card.data->val_fraction == 0 && is_its_validation(card, *data.val)))
    return std::nullopt;
  const auto found = read_cross_validation(run_folder_of(checkpoint), hexadecimal(data.val->fingerprint()),
                                           data.val->size(), model.graph.classes());
  if (!found)
    refuse(
        "the run trained on these images, so a score on them would flatter it, and it has no "
        "cross-validation of just "
        "these. Pass other images as --data-dir");
  data.notices.emplace_back(
      "the run trained on all of these images, so these are the answers of its cross-validation");
  return [found](const LogitsVisitor& visit) {
    for (size_t row = 0; row < found->examples.size(); ++row)
      visit(found->examples[row], found->logits.row(row));
  };
}

std::optional<std::string> reason_for_other_score(const ModelCard& card, const Dataset& scored,
                                                  const Metrics& totals, const InferenceOptions& options) {
  if (!is_its_validation(card, scored)) return std::nullopt;
  const Validation& then = *card.validation;
  if (std::llround(then.accuracy * totals.examples) == std::llround(totals.correct)) return std::nullopt;
  const int tta = options.tta.value_or(card.tta);
  return fmt::format(
      "the run recorded {:.2f}% for epoch {}, {}", 100 * then.accuracy, card.epoch,
      tta != then.tta
          ? fmt::format(
                "which it validated with --tta {0}, and this is --tta {1}. Add --tta {0} for that figure",
                then.tta, tta)
      : then.bfloat16 ? "which it validated in bfloat16, and eval computes in float32"
                      : "with sums in another order or on another device, which can tip a close answer");
}

}  // namespace trainctl
