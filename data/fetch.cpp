#include "data/fetch.h"

#include <md5.h>

#include <array>

#include "data/archive.h"
#include "lib/base/core/error.h"
#include "lib/base/os/download.h"
#include "lib/base/os/locked_folder.h"
#include "lib/base/os/machine.h"
#include "lib/base/text/text.h"
#include "lib/base/text/units.h"

namespace trainctl {
namespace {

constexpr const char* kSite = "https://www.cs.toronto.edu/~kriz/";
/// Of the archive. The real ones are under 200 MB.
constexpr int64_t kMostBytes = int64_t{2} << 30;

std::string md5_of(const fs::path& path) {
  std::array<char, MD5_DIGEST_STRING_LENGTH> digest{};
  return MD5File(path.c_str(), digest.data()) != nullptr ? digest.data() : "";
}

/// Leaves `path` as it is if the source cannot go on from its end.
void download_archive(const std::string& url, const fs::path& path) {
  using enum Transfer::End;
  const Transfer transfer = download({url}, path, kMostBytes);
  if (transfer.end == bad_url) refuse("--url {} is not a URL: {}", url, transfer.cause);
  if (transfer.end == too_large)
    refuse("{} is past the limit of {}. Check --url", url, human_bytes(kMostBytes));
  if (transfer.end == failed)
    fail("cannot download {}: {}. Run the command again to go on, or pass another --url", url,
         transfer.cause);
}

/// Takes the set's own files by their base names, so nothing in an archive decides where we write.
void unpack_set(const Cifar& set, const fs::path& path, const fs::path& folder) {
  const std::string wanted = fmt::format("{} {} {}", set.train_files, set.val_file, set.names_file);
  unpack(path, folder, [&](const fs::path& stored, bool is_file) {
    return is_file && has_word(wanted, stored.filename().string()) ? std::optional(stored.filename())
                                                                   : std::nullopt;
  });
}

}  // namespace

fs::path fetch_cifar(const FetchRequest& request) {
  const Cifar& set = request.set;
  const fs::path cache = cache_directory();
  fs::path folder = cache / set.folder;
  const LockedFolder lock(cache, "Set XDG_CACHE_HOME to use another cache");
  try {
    read_cifar(set, folder, {});
    return folder;
  } catch (const Error&) {  // Missing or damaged: fetch it.
  }

  const std::string url = request.url.empty() ? std::string(kSite) + set.archive : request.url;
  const std::string md5 = request.md5.empty() ? set.md5 : lower_case(request.md5);
  const fs::path partial = cache / fmt::format("{}.partial", set.archive);
  if (fs::exists(partial) && fs::file_size(partial) > kMostBytes) fs::remove(partial);
  const bool resuming = fs::exists(partial);
  if (md5_of(partial) != md5) download_archive(url, partial);
  if (resuming && md5_of(partial) != md5) {
    fs::remove(partial);
    download_archive(url, partial);
  }
  if (const std::string found = md5_of(partial); found != md5) {
    fs::remove(partial);
    fail(
        "{} has the MD5 checksum {}, not {}. Try again or use another --url; for an archive of your own, "
        "pass --md5",
        url, found, md5);
  }

  const fs::path staging = cache / fmt::format(".{}.partial", set.folder);
  fs::remove_all(staging);
  fs::create_directory(staging);
  try {
    unpack_set(set, partial, staging);
    read_cifar(set, staging, {});
  } catch (const Error&) {
    fs::remove_all(staging);
    throw;
  }
  fs::remove_all(folder);
  fs::rename(staging, folder);
  fs::remove(partial);
  return folder;
}

}  // namespace trainctl
