#include "lib/train/recorder.h"

#include <cmath>

#include "lib/core/text.h"
#include "lib/dist/launcher.h"

namespace trainctl {
namespace {

TrainOptions with_output_dir(TrainOptions options, const fs::path& folder) {
  options.output_dir = folder.string();
  return options;
}

}  // namespace

Recorder::Recorder(const TrainOptions& options, const Graph& graph, const DataSummary& data,
                   const Json& system, const std::vector<std::string>& notices)
    : folder_(options.output_dir, options.network + (options.gc_type == "none" ? "" : "-" + options.gc_type)),
      options_(with_output_dir(options, folder_.path())),
      graph_(graph),
      card_(model_card(options, data)),
      record_(folder_.path() / kResultFile, options_, data, graph.parameters.count(), system),
      progress_(terminal_width()) {
  announce(data, system);
  for (const std::string& notice : notices) progress_.line("note: " + printable(notice));
  progress_.start({options.num_epochs, steps_per_epoch(options), global_batch(options)});
}

void Recorder::announce(const DataSummary& data, const Json& system) {
  const TrainOptions& o = options_;
  progress_.line(fmt::format(
      "{} ({} parameters) on {}: {} training and {} validation images, {} classes, {}x{} pixels", o.network,
      with_commas(graph_.parameters.count()), data.name, with_commas(data.train_examples),
      with_commas(data.val_examples), data.class_names.size(), o.image_shape[1], o.image_shape[2]));
  std::string layout = system.at("devices").at(0).get<std::string>();
  if (o.gpus.empty()) layout += ", " + counted(system.at("threads"), "thread");
  if (o.is_distributed()) {
    layout = fmt::format("{} and {} ({}, compression {}); each worker: {}", counted(*o.num_workers, "worker"),
                         counted(*o.num_servers, "server"), o.kv_store, o.gc_type, layout);
  }
  progress_.line(layout);
  progress_.line(fmt::format("global batch {} = {} x {}; {} steps an epoch; rate {:g}", global_batch(o),
                             counted(*o.num_workers, "worker"), *o.batch_size, steps_per_epoch(o), *o.lr));
}

void Recorder::save_model(int epoch, const ModelState& state, bool is_best) {
  TensorFile file = to_tensors(graph_, state);
  card_.epoch = epoch;
  attach_card(file, card_);
  write_safetensors(folder_.path() / kModelFile, file);
  if (is_best) write_safetensors(folder_.path() / kBestFile, file);
  if (options_.save_period && epoch % *options_.save_period == 0) {
    write_safetensors(folder_.path() / fmt::format("epoch-{:04}.safetensors", epoch), file);
  }
}

bool Recorder::is_out_of_patience() const {
  return options_.patience && std::ssize(record_.epochs()) - record_.best_epoch() >= *options_.patience;
}

void Recorder::epoch(double rate, const EpochReport& report, const ModelState& state) {
  const size_t number = record_.epochs().size() + 1;
  if (!std::isfinite(report.train.loss) || !std::isfinite(report.val.loss)) {
    fail("training diverged: non-finite {} loss in epoch {}. Lower --lr",
         std::isfinite(report.train.loss) ? "validation" : "training", number);
  }
  save_model(static_cast<int>(number), state, record_.is_best(report));
  const Json& epoch = record_.add_epoch(rate, report);
  const auto figure = [&](const char* key) { return epoch.at(key).get<double>(); };
  std::string line =
      fmt::format("epoch {}/{}  lr {:g}  loss {:.4f}  train {:.2f}%  val {:.2f}%  {:.1f} s  {:.0f} images/s",
                  number, options_.num_epochs, rate, figure("train_loss"), 100 * figure("train_accuracy"),
                  100 * figure("val_accuracy"), figure("time_s"), figure("images_per_s"));
  if (options_.top_k)
    line += fmt::format("  val top-{} {:.2f}%", *options_.top_k, 100 * figure("val_top_k_accuracy"));
  if (const int skipped = epoch.value("skipped_images", 0))
    line += "  skipped " + counted(skipped, "bad image");
  if (options_.is_distributed()) {
    line += fmt::format("  {} a step",
                        human_bytes((figure("push_bytes") + figure("pull_bytes")) / figure("steps")));
  }
  progress_.line(line);
}

void Recorder::finished() {
  record_.end("finished");
  if (std::ssize(record_.epochs()) < options_.num_epochs) {
    progress_.line(fmt::format("stopped early: no epoch has been better than epoch {}, which is in {}",
                               record_.best_epoch(), kBestFile));
  }
  double seconds = 0;
  for (const Json& epoch : record_.epochs()) seconds += epoch.at("time_s").get<double>();
  fmt::print("validation accuracy {:.2f}% after {} and {:.1f} s of training; results in {}\n",
             100 * record_.epochs().back().at("val_accuracy").get<double>(),
             counted(static_cast<int>(record_.epochs().size()), "epoch"), seconds, folder_.path().string());
}

void Recorder::interrupted() {
  record_.end("interrupted");
  progress_.line(fmt::format("interrupted; the finished epochs are in {}", folder_.path().string()));
}

void Recorder::failed(const std::exception& error) {
  try {
    record_.end("failed", error.what());
  } catch (const Error& second) {
    progress_.line(fmt::format("note: the failure is not recorded: {}", second.what()));
  }
}

}  // namespace trainctl
