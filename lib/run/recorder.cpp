#include "lib/run/recorder.h"

#include <cmath>

#include "lib/run/diagnosis.h"
#include "lib/text/terminal.h"
#include "lib/text/text.h"
#include "lib/text/units.h"

namespace trainctl {
namespace {

TrainOptions with_output_dir(TrainOptions options, const fs::path& folder) {
  options.output_dir = folder.string();
  return options;
}

}  // namespace

Recorder::Recorder(RunFolder folder, const TrainOptions& options, const Graph& graph, const DataSummary& data,
                   const Json& system, const std::optional<SavedRun>& saved)
    : folder_(std::move(folder)),
      options_(with_output_dir(options, folder_.path())),
      graph_(graph),
      card_(model_card(options, data)),
      record_(folder_.path() / kResultFile, options_, data, graph.parameters.count(), system),
      partial_(saved ? saved->partial : EpochReport{}),
      progress_(terminal_width()) {
  if (saved) record_.continue_from(saved->record);
}

void Recorder::begin(const Snapshot& state, const std::vector<std::string>& notices) {
  save_run(state);
  if (options_.tensorboard) events_.emplace(folder_.path(), record_.epochs());
  announce();
  for (const std::string& notice : notices) print_note(notice);
  if (options_.resume)
    progress_.line(fmt::format("resuming after {} and {}", counted(epochs_done(), "epoch"),
                               counted(partial_.steps, "step")));
  const int64_t steps = steps_per_epoch(options_);
  progress_.start(
      {options_.num_epochs, steps, global_batch(options_), epochs_done() * steps + partial_.steps});
}

void Recorder::announce() {
  const TrainOptions& o = options_;
  progress_.line(fmt::format(
      "{} ({} parameters) on {}: {} training and {} validation images, {} classes, {}x{} pixels", o.network,
      with_commas(graph_.parameters.count()), o.dataset, with_commas(*o.num_examples),
      with_commas(*o.num_val_examples), card_.class_names.size(), o.image_shape[1], o.image_shape[2]));
  const Json& system = record_.json().at("system");
  std::string layout = system.at("devices").at(0).get<std::string>();
  if (!uses_gpus(o)) layout += fmt::format(", {} a worker", counted(system.at("threads"), "thread"));
  layout += fmt::format("; store {}{}, compression {}", o.kv_store,
                        *o.num_servers > 0 ? " with " + counted(*o.num_servers, "server") : "", o.gc_type);
  progress_.line(layout);
  progress_.line(fmt::format(
      "{}; {} an epoch; rate {:g}{}", batch_arithmetic(o), counted(steps_per_epoch(o), "step"),
      schedule(o).base_rate,
      o.lr_base_batch ? fmt::format(" = {:g} x {} / {}", *o.lr, global_batch(o), *o.lr_base_batch) : ""));
}

Position Recorder::next() const {
  const bool out_of_patience =
      options_.patience && epochs_done() - record_.best_epoch() >= *options_.patience;
  if (out_of_patience || epochs_done() >= options_.num_epochs) return {};
  return {epochs_done() + 1, static_cast<int>(partial_.steps)};
}

void Recorder::save_models(const Snapshot& state) {
  TensorFile file = to_tensors(graph_, {state.weights.front(), state.statistics.front()});
  card_.epoch = epochs_done();
  attach_card(file, card_);
  write_safetensors(folder_.path() / kModelFile, file);
  if (record_.best_epoch() == card_.epoch) write_safetensors(folder_.path() / kBestFile, file);
  if (options_.save_period && card_.epoch % *options_.save_period == 0) {
    write_safetensors(folder_.path() / fmt::format("epoch-{:04}.safetensors", card_.epoch), file);
  }
}

// The resume file is what commits a save: after a crash before it the epoch is done again, and after a
// crash behind it a resume writes the other files from it.
void Recorder::save_run(const Snapshot& state) {
  SavedRun run{record_.json(), partial_};
  // A resume may start from another working directory.
  const DataSpec& data = *card_.data;
  for (const auto& [key, path] :
       {std::pair{"data-dir", data.data_dir}, {"data-train", data.data_train}, {"data-val", data.data_val}}) {
    if (!path.empty()) run.record["config"][key] = path;
  }
  if (!options_.hostfile.empty()) run.record["config"]["hostfile"] = fs::absolute(options_.hostfile).string();
  write_resume_file(folder_.path(), graph_, state, run);
  if (epochs_done() > 0 && partial_.steps == 0) save_models(state);
  record_.write();
}

void Recorder::epoch(const EpochReport& report, const Snapshot& state) {
  EpochReport whole = std::exchange(partial_, {});
  whole.add(report);
  if (!std::isfinite(whole.train.loss) || !std::isfinite(whole.val.loss)) {
    fail("{}: non-finite {} loss in epoch {}. Lower --lr", kDiverged,
         std::isfinite(whole.train.loss) ? "validation" : "training", epochs_done() + 1);
  }
  record_.add_epoch(schedule(options_).epoch_rate(epochs_done() + 1), whole);
  save_run(state);
  if (events_) events_->append(record_.epochs().back());
  print_epoch();
}

void Recorder::print_epoch() {
  const Json& epoch = record_.epochs().back();
  const auto figure = [&](const char* key) { return epoch.at(key).get<double>(); };
  std::string line = fmt::format(
      "epoch {}/{}  lr {:g}  loss {:.4f}  train {:.2f}%  val {:.2f}%  {:.1f} s  {:.0f} images/s",
      epochs_done(), options_.num_epochs, figure("lr"), figure("train_loss"), 100 * figure("train_accuracy"),
      100 * figure("val_accuracy"), figure("time_s"), figure("images_per_s"));
  if (options_.top_k)
    line += fmt::format("  val top-{} {:.2f}%", *options_.top_k, 100 * figure("val_top_k_accuracy"));
  if (const int skipped = epoch.value("skipped_images", 0))
    line += "  skipped " + counted(skipped, "bad image");
  if (const double bytes = figure("push_bytes") + figure("pull_bytes"); bytes > 0)
    line += fmt::format("  {} a step", human_bytes(bytes / figure("steps")));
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
  if (options_.is_distributed()) {
    const Diagnosis diagnosis = diagnose(record_.epochs());
    record_.set_diagnosis(diagnosis.to_json());
    progress_.line(diagnosis.to_text(options_.gc_type));
  }
  record_.write();
  if (epochs_done() < options_.num_epochs) {
    progress_.line(fmt::format("stopped early: no epoch has been better than epoch {}, which is in {}",
                               record_.best_epoch(), kBestFile));
  }
  double seconds = 0;
  for (const Json& epoch : record_.epochs()) seconds += epoch.at("time_s").get<double>();
  fmt::print("validation accuracy {:.2f}% after {} and {:.1f} s of training; results in {}\n",
             100 * record_.epochs().back().at("val_accuracy").get<double>(), counted(epochs_done(), "epoch"),
             seconds, folder_.path().string());
}

void Recorder::failed(const std::exception& error) {
  try {
    record_.set_status("failed", error.what());
    record_.write();
  } catch (const Error& second) {
    progress_.line(fmt::format("{}the failure is not recorded: {}", kNotePrefix, second.what()));
  }
}

}  // namespace trainctl
