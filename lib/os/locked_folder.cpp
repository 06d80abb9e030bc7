#include "lib/os/locked_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/core/error.h"
#include "lib/core/stopwatch.h"

namespace trainctl {

LockedFolder::LockedFolder(fs::path path, std::string_view remedy, double seconds_to_wait)
    : path_(std::move(path)) {
  std::error_code error;
  fs::create_directories(path_, error);
  lock_ = Descriptor(::open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (lock_.get() < 0 || ::access(path_.c_str(), W_OK) != 0) {
    refuse("cannot write in {}: {}. {}", path_.string(), error ? error.message() : std::strerror(errno),
           remedy);
  }
  for (const Stopwatch waited; ::flock(lock_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
       ::usleep(20'000)) {
    if (waited.seconds() >= seconds_to_wait)
      refuse("another trainctl is using {}. {}, or wait for it", path_.string(), remedy);
  }
}

void LockedFolder::check() const {
  struct stat locked {};
  struct stat found {};
  if (::fstat(lock_.get(), &locked) != 0 || ::stat(path_.c_str(), &found) != 0 ||
      locked.st_dev != found.st_dev || locked.st_ino != found.st_ino)
    give_up("{} was deleted, moved or replaced while in use, so this job stops and writes nothing there",
            path_.string());
}

}  // namespace trainctl
