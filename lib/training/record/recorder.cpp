#include "lib/training/record/recorder.h"

#include <fmt/ranges.h>

#include <cmath>
#include <iostream>

#include "data/skipped.h"
#include "lib/base/os/json_file.h"
#include "lib/base/text/terminal.h"
#include "lib/base/text/text.h"
#include "lib/base/text/units.h"
#include "lib/training/config/options.h"
#include "lib/training/record/diagnosis.h"
#include "lib/training/record/unlearned.h"

namespace trainctl {
namespace {

/// A save holds every epoch's figures, so saving each of many short epochs would take the square of their
/// number.
constexpr int kEpochsAlwaysSaved = 100;
constexpr double kSecondsBetweenSaves = 5;
constexpr double kSecondsBetweenFolderChecks = 1;

RunConfig in_folder(RunConfig config, const fs::path& folder) {
  config.output.folder = folder;
  return config;
}

}  // namespace

Recorder::Recorder(RunFolder folder, RunConfig config, const Graph& graph, const DataSummary& data,
                   const Json& system, const std::optional<SavedRun>& saved)
    : folder_(std::move(folder)),
      config_(in_folder(std::move(config), folder_.path())),
      graph_(graph),
      data_(data),
      card_(model_card(config_, data)),
      record_(config_, data, graph.parameters.count(), system),
      partial_(saved ? saved->partial : EpochReport{}),
      progress_(terminal_width()) {
  if (saved) record_.continue_from(saved->record, saved->partial.steps);
}

void Recorder::begin(const Lap& start, Snapshot state, const std::vector<std::string>& notices) {
  record_.add_start(start);
  save_run({std::move(state)},
           epochs_done() > 0 && partial_.steps == 0 ? Moment::after_an_epoch : Moment::within_an_epoch);
  if (config_.output.tensorboard) events_.emplace(folder_.path(), record_.json().at("epochs"));
  announce();
  for (const std::string& notice : notices) print_note(notice);
  if (config_.output.resume)
    progress_.line(fmt::format("resuming after {} and {}", counted(epochs_done(), "epoch"),
                               counted(partial_.steps, "step")));
  const Schedule& schedule = config_.optimizer.schedule;
  progress_.start({schedule.epochs, schedule.steps_per_epoch, config_.layout.global_batch,
                   epochs_done() * schedule.steps_per_epoch + partial_.steps});
}

void Recorder::announce() {
  const ModelSpec& model = config_.model.spec;
  const DataSpec& data = config_.data.source;
  const Layout& l = config_.layout;
  const OptimizerConfig& o = config_.optimizer;
  progress_.line(
      fmt::format("{} ({} parameters) on {}: {} training and {} validation images, {} classes, {}x{} pixels",
                  model.network, with_commas(graph_.parameters.count()), data.dataset,
                  with_commas(data.train_limit), data_.holds_nothing_out ? "no" : with_commas(data.val_limit),
                  card_.class_names.size(), model.image.h, model.image.w));
  if (is_of_image_files(data_.name)) progress_.line("classes: " + printable(some_of(card_.class_names)));
  if (data_.test_examples > 0)
    progress_.line(
        fmt::format("{} are kept for one score at the end", counted(data_.test_examples, "test image")));
  const Json& system = record_.json().at("system");
  std::string layout = system.at("devices").at(0).get<std::string>();
  if (!l.uses_gpus()) layout += fmt::format(", {} a worker", counted(system.at("threads"), "thread"));
  layout += fmt::format("; store {}{}, compression {}", l.store_name(),
                        l.servers > 0 ? " with " + counted(l.servers, "server") : "",
                        name_of(config_.compression.codec.kind));
  if (const LocalSteps& local = config_.compression.local; local.are_taken())
    layout += fmt::format(", a round every {} steps with outer momentum {:g}{}",
                          fmt::join(local.lengths(), ", then "), local.momentum,
                          local.delay > 0 ? " and a delay of " + counted(local.delay, "step") : "");
  progress_.line(layout);
  if (const std::optional<Link> link = config_.link.emulated())
    progress_.line(fmt::format("emulated links of {}, latency {}", human_bandwidth(link->bytes_per_second),
                               human_seconds(link->latency)));
  if (!config_.tuning.only_fits())
    progress_.line(fmt::format(
        "{}; {} an epoch; rate {:g}{}", l.batch_arithmetic(), counted(o.schedule.steps_per_epoch, "step"),
        o.schedule.base_rate,
        o.base_batch ? fmt::format(" = {:g} x {} / {}", o.rate, l.global_batch, *o.base_batch) : ""));
  if (o.sampled_classes > 0)
    progress_.line(fmt::format(
        "a step samples {} of {} classes, with {} updates; training's loss and accuracy are among those",
        with_commas(o.sampled_classes), with_commas(model.classes),
        !o.tables.lazy.has_value() ? "deferred"
        : *o.tables.lazy           ? "lazy"
                                   : "standard"));
  if (!config_.tuning.added.empty())
    progress_.line(fmt::format("recipe {}:{}", recipe_names()[static_cast<size_t>(config_.tuning.recipe)],
                               config_.tuning.added));
}

Position Recorder::next() const {
  const bool out_of_patience =
      config_.optimizer.patience && epochs_done() - record_.best_epoch() >= *config_.optimizer.patience;
  if (out_of_patience || epochs_done() >= config_.optimizer.schedule.epochs) return {};
  return {epochs_done() + 1, static_cast<int>(partial_.steps)};
}

void Recorder::step(int64_t number) {
  if (saving_.valid() && saving_.wait_for(std::chrono::seconds(0)) == std::future_status::ready)
    finish_saving();
  progress_.step(number);
  if (since_folder_check_.seconds() < kSecondsBetweenFolderChecks) return;
  since_folder_check_.restart();
  folder_.check();
}

void Recorder::save_model(const ModelState& model, const std::vector<std::string>& names) const {
  if (names.empty()) return;
  TensorFile file = to_tensors(graph_, model, Borrowing::to_write);
  ModelCard card = card_;
  card.epoch = epochs_done();
  card.validation = {record_.epochs().back().val_accuracy, record_.json().at("epochs").back().value("tta", 0),
                     config_.devices.bfloat16, data_.val_fingerprint};
  attach_card(file, card);
  for (const std::string& name : names) write_safetensors(folder_.path() / name, file);
}

std::vector<std::string> Recorder::periodic_files() const {
  if (!config_.output.save_period || epochs_done() % *config_.output.save_period != 0) return {};
  return {fmt::format("epoch-{:04}.safetensors", epochs_done())};
}

void Recorder::save_last_model(const std::optional<ModelState>& model) const {
  if (!model) return;
  std::vector<std::string> names = periodic_files();
  names.emplace_back(kModelFile);
  if (record_.best_epoch() == epochs_done()) names.emplace_back(kBestFile);
  save_model(*model, names);
}

// The resume file is what commits a save: after a crash before it the epoch is done again, and after a
// crash behind it a resume writes the other files from it.
void Recorder::write_save(JobState state, Moment moment, std::optional<ModelState> model) const {
  SavedRun run{record_.json(), partial_, state.kept, config_.data.source.seen};
  // A resume may start from another working directory.
  for (const auto& item : run.record["config"].items()) {
    const Meaning meaning = meaning_of(item.key());
    if (meaning.is_input_path && meaning.is_incidental() && item.value().is_string())
      item.value() = fs::absolute(item.value().get<std::string>()).lexically_normal().string();
  }
  write_resume_file(folder_.path(), graph_, state.buffers, run);
  // A save is the peak of a run's memory, so the model is not copied.
  if (moment == Moment::after_an_epoch) model = std::move(state.buffers).into_model();
  save_last_model(model);
  write_record();
}

void Recorder::save_run(JobState state, Moment moment) {
  const std::optional<KeptState> kept = state.kept;
  write_save(std::move(state), moment, std::exchange(unsaved_model_, std::nullopt));
  kept_ = kept;
  since_save_.restart();
}

// Processors that train have no time to spare for a save. And ranks delete what they kept for the save before
// as soon as training goes on, so a save that involves kept state has to be on the disk by then.
void Recorder::save_beside_training(JobState state, Moment moment) {
  if (!config_.layout.uses_gpus() || state.kept || kept_ || next().epoch == 0)
    return save_run(std::move(state), moment);
  saving_ = std::async(std::launch::async, &Recorder::write_save, this, std::move(state), moment,
                       std::exchange(unsaved_model_, std::nullopt));
  since_save_.restart();
}

void Recorder::finish_saving() {
  if (saving_.valid()) saving_.get();
  if (!std::exchange(is_epoch_untold_, false)) return;
  if (events_) events_->append(record_.json().at("epochs").back());
  print_epoch();
}

void Recorder::settle() {
  finish_saving();
  folder_.check();
}

void Recorder::check_health(const EpochReport& report, const Snapshot& state) const {
  std::string what = state.first_non_finite();
  if (!std::isfinite(report.val.loss)) what = "validation loss";
  if (!std::isfinite(report.train.loss)) what = "training loss";
  if (!what.empty())
    give_up("training diverged: non-finite {} in epoch {}. Lower --lr", what, epochs_done() + 1);
}

void Recorder::epoch(const EpochReport& report, const Tallies& tallies, JobState state) {
  settle();
  tallies_ = tallies;
  EpochReport whole = std::exchange(partial_, {});
  whole.add(report);
  check_share_read(std::llround(whole.train.examples), whole.steps * config_.layout.global_batch,
                   "training images of an epoch");
  check_share_read(std::llround(whole.val.examples), config_.data.source.val_limit, "validation images");
  check_health(whole, state.buffers);
  record_.add_epoch(config_, whole, tallies);
  unsaved_model_.reset();
  const bool is_new_best = record_.best_epoch() == epochs_done() && config_.optimizer.best_by != BestBy::last;
  if (epochs_done() <= kEpochsAlwaysSaved || since_save_.seconds() >= kSecondsBetweenSaves || is_new_best ||
      next().epoch == 0) {
    save_beside_training(std::move(state), Moment::after_an_epoch);
  } else {
    unsaved_model_ = std::move(state.buffers).into_model();
    save_model(*unsaved_model_, periodic_files());
  }
  is_epoch_untold_ = true;
  if (!saving_.valid()) finish_saving();
}

void Recorder::write_record() const { write_json_file(folder_.path() / kResultFile, record_.json()); }

void Recorder::print_epoch() {
  const EpochResult& e = record_.epochs().back();
  std::string line =
      fmt::format("epoch {}/{}  lr {:g}  loss {:.4f}  train {:.2f}%  val {:.2f}%  {:.1f} s  {:.0f} images/s",
                  epochs_done(), config_.optimizer.schedule.epochs, e.rate, e.train_loss,
                  100 * e.train_accuracy, 100 * e.val_accuracy, e.seconds, e.images_per_second);
  if (config_.tuning.only_fits())
    line = fmt::format("fitted  train {:.2f}%  val {:.2f}%  {:.1f} s  {:.0f} images/s",
                       100 * e.train_accuracy, 100 * e.val_accuracy, e.seconds, e.images_per_second);
  if (!config_.optimizer.class_weights.empty() || config_.optimizer.best_by == BestBy::balanced)
    line += fmt::format("  val balanced {:.2f}%", 100 * e.val_balanced_accuracy);
  if (config_.output.top_k)
    line += fmt::format("  val top-{} {:.2f}%", *config_.output.top_k, 100 * e.val_top_k_accuracy);
  if (e.skipped_images > 0) line += "  skipped " + counted(std::llround(e.skipped_images), "bad image");
  if (e.bytes_per_step > 0) line += fmt::format("  {} a step", human_bytes(e.bytes_per_step));
  if (e.codec_error >= 0) line += fmt::format("  codec error {:.2g}", e.codec_error);
  progress_.line(line);
}

bool Recorder::is_save_due() const {
  return config_.output.save_minutes && since_save_.seconds() >= 60 * *config_.output.save_minutes;
}

void Recorder::add_part(const EpochReport& report, const Snapshot& state) {
  settle();
  partial_.add(report);
  check_health(partial_, state);
}

void Recorder::part_of_epoch(const EpochReport& report, JobState state) {
  add_part(report, state.buffers);
  save_beside_training(std::move(state), Moment::within_an_epoch);
}

void Recorder::interrupted(const EpochReport& report, JobState state) {
  add_part(report, state.buffers);
  record_.set_status("interrupted");
  save_run(std::move(state), Moment::within_an_epoch);
  progress_.line(
      fmt::format("interrupted after step {} of epoch {}. To go on: trainctl train --resume --output-dir {}",
                  partial_.steps, epochs_done() + 1, shell_word(folder_.path())));
}

ModelState Recorder::kept_model() const {
  const fs::path file = folder_.path() / kBestFile;
  return from_tensors(graph_, read_safetensors(file), file);
}

void Recorder::scored(const FinalScores& scores, const Lap& lap) {
  record_.add_final_scores(scores, lap);
  if (!scores.temperature) return;
  const fs::path best = folder_.path() / kBestFile;
  TensorFile file = read_safetensors(best);
  ModelCard card = card_of(file, best).value();
  card.temperature = *scores.temperature;
  attach_card(file, card);
  write_safetensors(best, file);
  if (record_.best_epoch() == epochs_done()) write_safetensors(folder_.path() / kModelFile, file);
  progress_.line(fmt::format("probabilities are calibrated with a temperature of {:g}", card.temperature));
}

void Recorder::finished() {
  record_.set_status("finished");
  if (config_.layout.is_distributed()) {
    const Diagnosis diagnosis = diagnose(record_.epochs());
    record_.set_diagnosis(diagnosis.to_json());
    progress_.line(
        diagnosis.to_text(name_of(config_.compression.codec.kind), config_.compression.local.longest()));
  }
  if (const auto warning = unlearned_warning(config_, data_, record_.epochs().back(), tallies_)) {
    record_.set_warning(*warning);
    progress_.line("warning: " + printable(*warning));
  }
  write_record();
  if (epochs_done() < config_.optimizer.schedule.epochs) {
    progress_.line(fmt::format("stopped early: no epoch has been better than epoch {}, which is in {}",
                               record_.best_epoch(), kBestFile));
  }
  double seconds = record_.json().value("fit_s", 0.0);
  for (const EpochResult& epoch : record_.epochs()) seconds += epoch.seconds;
  // fmt::print would throw on a closed terminal, and so turn a finished run into a failed one.
  if (const Json& json = record_.json(); json.contains("test_accuracy"))
    std::cout << fmt::format("test accuracy {} on {}, for the model of epoch {}\n",
                             accuracy_text(json["test_accuracy"], json["test_examples"]),
                             counted(json["test_examples"], "image"), record_.best_epoch());
  const EpochResult& last = record_.epochs().back();
  std::cout << fmt::format("{}validation accuracy {} after {} and {:.1f} s of training; results in {}\n",
                           data_.holds_nothing_out ? "cross-" : "",
                           accuracy_text(last.val_accuracy, last.val_examples),
                           counted(epochs_done(), "epoch"), seconds, folder_.path().string());
}

void Recorder::failed(const std::exception& error) {
  try {
    settle();
    record_.set_status("failed", error.what());
    write_record();
    save_last_model(unsaved_model_);
  } catch (const Error& second) {
    if (std::string_view(second.what()) == error.what()) return;
    progress_.line(fmt::format("{}the failure is not recorded: {}", kNotePrefix, second.what()));
  }
}

}  // namespace trainctl
