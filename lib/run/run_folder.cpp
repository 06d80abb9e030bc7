#include "lib/run/run_folder.h"

#include <array>
#include <ctime>

#include "lib/core/error.h"

namespace trainctl {
namespace {

fs::path make_fresh_folder(const std::string& label) {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  std::array<char, 32> stamp{};
  std::strftime(stamp.data(), stamp.size(), "%Y%m%d-%H%M%S", ::localtime_r(&now, &local));
  const std::string stem = fmt::format("runs/{}-{}", stamp.data(), label);
  fs::path path = stem;
  std::error_code error;  // Locking the folder reports it.
  for (int copy = 2; !fs::create_directories(path, error) && !error; ++copy)
    path = fmt::format("{}-{}", stem, copy);
  return path;
}

}  // namespace

void RunFolder::check_unused(const fs::path& path) {
  std::error_code unreadable;
  for (const char* name : {kResultFile, kModelFile, kBestFile, kResumeFile}) {
    if (!path.empty() && fs::exists(path / name, unreadable)) {
      refuse(
          "--output-dir {} already holds a run ({}). Choose another folder, or add --resume to go on with it",
          path.string(), name);
    }
  }
}

RunFolder::RunFolder(fs::path path)
    : path_(std::move(path)), lock_(lock_folder(path_, "Choose another --output-dir")) {}

RunFolder RunFolder::create(const TrainOptions& options) {
  const std::string label = (options.network.empty() ? "run" : options.network) +
                            (options.gc_type == "none" ? "" : "-" + options.gc_type);
  RunFolder folder(options.output_dir.empty() ? make_fresh_folder(label) : fs::path(options.output_dir));
  check_unused(folder.path());
  return folder;
}

RunFolder RunFolder::reopen(const fs::path& path) {
  if (!fs::is_directory(path))
    refuse("--resume needs the --output-dir of a run, and \"{}\" is no folder", path.string());
  return RunFolder(path);
}

}  // namespace trainctl
