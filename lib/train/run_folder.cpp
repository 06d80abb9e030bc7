#include "lib/train/run_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <array>
#include <ctime>

#include "lib/core/error.h"

namespace trainctl {
namespace {

/// True if the folder is new.
bool make_folder(const fs::path& path) {
  std::error_code error;
  const bool made = fs::create_directories(path, error);
  if (error)
    refuse("cannot make the run's folder {}: {}. Choose another --output-dir", path.string(),
           error.message());
  return made;
}

fs::path make_fresh_folder(const std::string& label) {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  std::array<char, 32> stamp{};
  std::strftime(stamp.data(), stamp.size(), "%Y%m%d-%H%M%S", ::localtime_r(&now, &local));
  const std::string stem = fmt::format("runs/{}-{}", stamp.data(), label);
  fs::path path = stem;
  for (int copy = 2; !make_folder(path); ++copy) path = fmt::format("{}-{}", stem, copy);
  return path;
}

}  // namespace

void RunFolder::check_unused(const fs::path& path) {
  std::error_code unreadable;
  for (const char* name : {kResultFile, kModelFile}) {
    if (!path.empty() && fs::exists(path / name, unreadable)) {
      refuse("--output-dir {} already holds a run ({}). Choose another folder, or move that run away",
             path.string(), name);
    }
  }
}

RunFolder::RunFolder(fs::path path, const std::string& label)
    : path_(path.empty() ? make_fresh_folder(label) : std::move(path)) {
  make_folder(path_);
  lock_ = Descriptor(::open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (lock_.get() < 0 || ::access(path_.c_str(), W_OK) != 0) {
    refuse("cannot write in {}. Choose another --output-dir", path_.string());
  }
  if (::flock(lock_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    refuse("another job is using --output-dir {}. Wait for it, or choose another folder", path_.string());
  }
  check_unused(path_);
}

}  // namespace trainctl
