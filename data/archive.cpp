#include "data/archive.h"

#include <archive.h>
#include <archive_entry.h>

#include <algorithm>
#include <array>
#include <clocale>
#include <fstream>
#include <memory>

#include "lib/base/core/error.h"
#include "lib/base/text/text.h"
#include "lib/base/text/units.h"

namespace trainctl {
namespace {

constexpr std::array<std::string_view, 7> kArchiveEndings{".zip",    ".tar",     ".tgz",    ".tar.gz",
                                                          ".tar.xz", ".tar.bz2", ".tar.zst"};
/// An archive may unpack to this many times its size, and kAlwaysAllowedBytes more.
constexpr int64_t kMostExpansion = 100, kAlwaysAllowedBytes = 200'000'000;
/// What each file counts for besides its content, so that empty files cannot fill a disk.
constexpr int64_t kBytesOfAnEntry = 4096;

/// libarchive spells names in the thread's locale, and drops those that the C locale cannot spell.
class Utf8Names {
 public:
  Utf8Names() : ours_(::newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr)), former_(::uselocale(ours_)) {}
  Utf8Names(const Utf8Names&) = delete;
  Utf8Names& operator=(const Utf8Names&) = delete;
  ~Utf8Names() {
    ::uselocale(former_);
    if (ours_ != nullptr) ::freelocale(ours_);
  }

 private:
  locale_t ours_, former_;
};

class ArchiveReader {
 public:
  ArchiveReader(const fs::path& file, std::initializer_list<int (*)(archive*)> formats)
      : file_(file), reader_(archive_read_new(), archive_read_free) {
    archive_read_support_filter_all(reader_.get());
    for (const auto support : formats) support(reader_.get());
    check(archive_read_open_filename(reader_.get(), file.c_str(), 1 << 16));
  }

  /// Null at the end.
  archive_entry* next() {
    archive_entry* entry = nullptr;
    const int status = archive_read_next_header(reader_.get(), &entry);
    // A name that is not UTF-8 is a warning, and keeps its bytes.
    if (status != ARCHIVE_WARN) check(status);
    return status == ARCHIVE_EOF ? nullptr : entry;
  }

  /// The next piece of the entry's content, which is empty at its end.
  std::string_view piece() {
    const la_ssize_t size = archive_read_data(reader_.get(), buffer_.data(), buffer_.size());
    check(size);
    return {buffer_.data(), static_cast<size_t>(size)};
  }

 private:
  void check(la_ssize_t status) const {
    if (status >= 0) return;
    const char* cause = archive_error_string(reader_.get());
    refuse("cannot unpack {}, which is cut or damaged: {}. Copy or download it again", file_.string(),
           cause != nullptr ? printable(cause) : "it ends early");
  }

  fs::path file_;
  Utf8Names names_;
  std::unique_ptr<archive, int (*)(archive*)> reader_;
  std::vector<char> buffer_ = std::vector<char>(1 << 16);
};

/// libarchive accepts a plain tar file that was cut between two entries. A whole tar file ends in a block
/// of zeros.
void refuse_unfinished_tar(const fs::path& path) {
  constexpr size_t kBlock = 512;
  const InputFile file(path);
  if (lower_case(path.extension().string()) != ".tar" || file.size() == 0 || file.size() % kBlock != 0)
    return;
  const Bytes end = file.read(file.size() - kBlock, kBlock);
  const bool is_plain = text_of(file.read(0, kBlock)).find("ustar") != std::string_view::npos;
  if (is_plain && end != Bytes(kBlock))
    refuse("cannot unpack {}, which is cut or damaged: it lacks its end. Copy or download it again",
           path.string());
}

}  // namespace

std::string stem_of_archive(const fs::path& file) {
  const std::string name = file.filename();
  for (const std::string_view ending : kArchiveEndings) {
    if (lower_case(name).ends_with(ending)) return name.substr(0, name.size() - ending.size());
  }
  return "";
}

bool is_archive(const fs::path& file) { return !stem_of_archive(file).empty(); }

void unpack(const fs::path& archive, const fs::path& folder, const Placing& place) {
  const int64_t limit =
      kMostExpansion * static_cast<int64_t>(InputFile(archive).size()) + kAlwaysAllowedBytes;
  int64_t written = 0;
  const auto check_room_for = [&](int64_t bytes) {
    if (bytes > limit - written)
      refuse(
          "{} unpacks to more than {}, the limit for an archive of its size. If you trust it, unpack it "
          "yourself",
          archive.string(), human_bytes(static_cast<double>(limit)));
  };
  const auto path_of = [&](const char* stored, bool is_file) -> std::optional<fs::path> {
    if (stored == nullptr)
      refuse("{} holds a name that cannot be read. Unpack it yourself", archive.string());
    const std::optional<fs::path> placed = place(fs::path(stored).lexically_normal(), is_file);
    if (placed && (placed->is_absolute() || std::count(placed->begin(), placed->end(), "..") > 0))
      refuse(
          "{} holds {}, which would be unpacked outside its folder. Get the data from a source that you "
          "trust",
          archive.string(), printable(stored));
    return placed ? std::optional(folder / *placed) : std::nullopt;
  };
  refuse_unfinished_tar(archive);
  ArchiveReader reader(archive, {archive_read_support_format_tar, archive_read_support_format_zip_seekable});
  while (archive_entry* entry = reader.next()) {
    const char* original = archive_entry_hardlink(entry);
    const bool is_file = original != nullptr || archive_entry_filetype(entry) == AE_IFREG;
    const std::optional<fs::path> path = path_of(archive_entry_pathname(entry), is_file);
    if (!path || archive_entry_filetype(entry) == AE_IFDIR) continue;
    if (!is_file)
      refuse(
          "{} holds {}, a link or a device, which could lead outside its folder. If you trust it, unpack it "
          "yourself",
          archive.string(), printable(archive_entry_pathname(entry)));
    written += kBytesOfAnEntry;
    check_room_for(archive_entry_size(entry));
    std::error_code error;
    fs::create_directories(path->parent_path(), error);
    if (original != nullptr && !error)
      fs::create_hard_link(path_of(original, true).value_or(""), *path, error);
    if (error)
      refuse("cannot unpack {} of {}: {}. Make the archive again", printable(path->filename().string()),
             archive.string(), error.message());
    if (original != nullptr) continue;
    std::ofstream out(*path, std::ios::binary);
    for (std::string_view piece; out && !(piece = reader.piece()).empty(); written += std::ssize(piece)) {
      check_room_for(std::ssize(piece));
      out << piece;
    }
    if (!out.flush()) fail("cannot write {}. Make room on its disk, or set XDG_CACHE_HOME", path->string());
  }
}

Bytes read_uncompressed(const fs::path& file, size_t most_bytes) {
  Bytes bytes;
  if (InputFile(file).size() == 0) return bytes;
  ArchiveReader reader(file, {archive_read_support_format_raw});
  if (reader.next() == nullptr) return bytes;
  for (std::string_view piece; !(piece = reader.piece()).empty(); append(bytes, bytes_of(piece))) {
    if (bytes.size() + piece.size() > most_bytes)
      refuse("{} holds more than {}, which is the limit. Check that it is the right file", file.string(),
             human_bytes(static_cast<double>(most_bytes)));
  }
  return bytes;
}

}  // namespace trainctl
