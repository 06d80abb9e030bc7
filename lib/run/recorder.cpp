#include "lib/run/recorder.h"

#include <cmath>

#include "lib/config/options.h"
#include "lib/os/json_file.h"
#include "lib/run/diagnosis.h"
#include "lib/text/terminal.h"
#include "lib/text/text.h"
#include "lib/text/units.h"

namespace trainctl {
namespace {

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
      card_(model_card(config_, data)),
      record_(config_, data, graph.parameters.count(), system),
      partial_(saved ? saved->partial : EpochReport{}),
      progress_(terminal_width()) {
  if (saved) record_.continue_from(saved->record);
}

void Recorder::begin(const Snapshot& state, const std::vector<std::string>& notices) {
  save_run(state);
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
  progress_.line(fmt::format(
      "{} ({} parameters) on {}: {} training and {} validation images, {} classes, {}x{} pixels",
      model.network, with_commas(graph_.parameters.count()), data.dataset, with_commas(data.train_limit),
      with_commas(data.val_limit), card_.class_names.size(), model.image.h, model.image.w));
  const Json& system = record_.json().at("system");
  std::string layout = system.at("devices").at(0).get<std::string>();
  if (!l.uses_gpus()) layout += fmt::format(", {} a worker", counted(system.at("threads"), "thread"));
  layout += fmt::format("; store {}{}, compression {}", l.store_name(),
                        l.servers > 0 ? " with " + counted(l.servers, "server") : "",
                        name_of(config_.compression.codec.kind));
  progress_.line(layout);
  progress_.line(fmt::format(
      "{}; {} an epoch; rate {:g}{}", l.batch_arithmetic(), counted(o.schedule.steps_per_epoch, "step"),
      o.schedule.base_rate,
      o.base_batch ? fmt::format(" = {:g} x {} / {}", o.rate, l.global_batch, *o.base_batch) : ""));
}

Position Recorder::next() const {
  const bool out_of_patience =
      config_.optimizer.patience && epochs_done() - record_.best_epoch() >= *config_.optimizer.patience;
  if (out_of_patience || epochs_done() >= config_.optimizer.schedule.epochs) return {};
  return {epochs_done() + 1, static_cast<int>(partial_.steps)};
}

void Recorder::save_models(const Snapshot& state) {
  TensorFile file = to_tensors(graph_, state.model());
  card_.epoch = epochs_done();
  attach_card(file, card_);
  write_safetensors(folder_.path() / kModelFile, file);
  if (record_.best_epoch() == card_.epoch) write_safetensors(folder_.path() / kBestFile, file);
  if (config_.output.save_period && card_.epoch % *config_.output.save_period == 0) {
    write_safetensors(folder_.path() / fmt::format("epoch-{:04}.safetensors", card_.epoch), file);
  }
}

// The resume file is what commits a save: after a crash before it the epoch is done again, and after a
// crash behind it a resume writes the other files from it.
void Recorder::save_run(const Snapshot& state) {
  SavedRun run{record_.json(), partial_};
  // A resume may start from another working directory.
  for (const auto& item : run.record["config"].items()) {
    const Meaning meaning = meaning_of(item.key());
    if (meaning.is_input_path && meaning.is_incidental() && item.value().is_string())
      item.value() = fs::absolute(item.value().get<std::string>()).lexically_normal().string();
  }
  write_resume_file(folder_.path(), graph_, state, run);
  if (epochs_done() > 0 && partial_.steps == 0) save_models(state);
  write_record();
}

void Recorder::epoch(const EpochReport& report, const Snapshot& state) {
  EpochReport whole = std::exchange(partial_, {});
  whole.add(report);
  if (!std::isfinite(whole.train.loss) || !std::isfinite(whole.val.loss)) {
    give_up("training diverged: non-finite {} loss in epoch {}. Lower --lr",
            std::isfinite(whole.train.loss) ? "validation" : "training", epochs_done() + 1);
  }
  record_.add_epoch(config_, whole);
  save_run(state);
  if (events_) events_->append(record_.json().at("epochs").back());
  print_epoch();
}

void Recorder::write_record() const { write_json_file(folder_.path() / kResultFile, record_.json()); }

void Recorder::print_epoch() {
  const EpochResult& e = record_.epochs().back();
  std::string line =
      fmt::format("epoch {}/{}  lr {:g}  loss {:.4f}  train {:.2f}%  val {:.2f}%  {:.1f} s  {:.0f} images/s",
                  epochs_done(), config_.optimizer.schedule.epochs, e.rate, e.train_loss,
                  100 * e.train_accuracy, 100 * e.val_accuracy, e.seconds, e.images_per_second);
  if (config_.output.top_k)
    line += fmt::format("  val top-{} {:.2f}%", *config_.output.top_k, 100 * e.val_top_k_accuracy);
  if (e.skipped_images > 0) line += "  skipped " + counted(std::llround(e.skipped_images), "bad image");
  if (e.bytes_per_step > 0) line += fmt::format("  {} a step", human_bytes(e.bytes_per_step));
  progress_.line(line);
}

void Recorder::interrupted(const EpochReport& report, const Snapshot& state) {
  partial_.add(report);
  record_.set_status("interrupted");
  save_run(state);
  progress_.line(
      fmt::format("interrupted after step {} of epoch {}. To go on: trainctl train --resume --output-dir {}",
                  partial_.steps, epochs_done() + 1, shell_word(folder_.path())));
}

void Recorder::finished() {
  record_.set_status("finished");
  if (config_.layout.is_distributed()) {
    const Diagnosis diagnosis = diagnose(record_.epochs());
    record_.set_diagnosis(diagnosis.to_json());
    progress_.line(diagnosis.to_text(name_of(config_.compression.codec.kind)));
  }
  write_record();
  if (epochs_done() < config_.optimizer.schedule.epochs) {
    progress_.line(fmt::format("stopped early: no epoch has been better than epoch {}, which is in {}",
                               record_.best_epoch(), kBestFile));
  }
  double seconds = 0;
  for (const EpochResult& epoch : record_.epochs()) seconds += epoch.seconds;
  fmt::print("validation accuracy {:.2f}% after {} and {:.1f} s of training; results in {}\n",
             100 * record_.epochs().back().val_accuracy, counted(epochs_done(), "epoch"), seconds,
             folder_.path().string());
}

void Recorder::failed(const std::exception& error) {
  try {
    record_.set_status("failed", error.what());
    write_record();
  } catch (const Error& second) {
    progress_.line(fmt::format("{}the failure is not recorded: {}", kNotePrefix, second.what()));
  }
}

}  // namespace trainctl
