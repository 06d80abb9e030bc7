#include "data/image_files.h"

#include <algorithm>

#include "lib/base/text/text.h"
#include "lib/base/text/units.h"

namespace trainctl {
namespace {

bool is_litter(const std::string& name) {
  const std::string lower = lower_case(name);
  return lower.starts_with('.') || has_word("thumbs.db desktop.ini __macosx @eadir lost+found", lower);
}

bool is_folder(const fs::directory_entry& entry) {
  std::error_code broken_link;
  return entry.is_directory(broken_link);
}

/// By its name or, failing that, its first bytes. A note or a spreadsheet among the images is neither.
bool is_meant_as_image(const fs::path& path) {
  static constexpr std::string_view kExtensions =
      ".jpg .jpeg .jpe .jfif .png .gif .bmp .ppm .pgm .pbm .webp .heic .heif .avif .tif .tiff .jxl";
  // Cameras' raw files and their sidecars begin as TIFF does.
  static constexpr std::string_view kOthers = ".txt .csv .tsv .xml .json .dng .nef .cr2 .arw";
  const std::string extension = lower_case(path.extension().string());
  try {
    return has_word(kExtensions, extension) ||
           (!has_word(kOthers, extension) && !image_format(read_image_file(path, 32)).empty());
  } catch (const BadImage&) {
    return false;
  }
}

void search(const fs::path& root, const fs::path& relative, size_t most, const std::set<fs::path>& passed,
            std::set<fs::path> ancestors, FoundImages& found) {
  if (passed.contains(relative)) return;
  if (!ancestors.insert(fs::canonical(root / relative)).second) return;  // A link that loops.
  for (const fs::directory_entry& entry : visible_entries(root / relative)) {
    if (found.paths.size() >= most) return;
    if (is_folder(entry)) {
      search(root, relative / entry.path().filename(), most, passed, ancestors, found);
    } else if (is_meant_as_image(entry.path())) {
      found.paths.push_back((relative / entry.path().filename()).string());
    } else {
      found.other_files.push_back((relative / entry.path().filename()).string());
    }
  }
}

}  // namespace

std::vector<fs::directory_entry> visible_entries(const fs::path& folder) {
  std::error_code error;
  std::vector<fs::directory_entry> entries;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    if (!is_litter(entry.path().filename().string())) entries.push_back(entry);
  }
  if (error) refuse("cannot list {}: {}. Check its permissions", folder.string(), error.message());
  std::sort(entries.begin(), entries.end(),
            [](const auto& a, const auto& b) { return a.path().native() < b.path().native(); });
  return entries;
}

std::vector<fs::path> subfolders(const fs::path& folder) {
  std::vector<fs::path> found;
  for (const fs::directory_entry& entry : visible_entries(folder)) {
    if (is_folder(entry)) found.push_back(entry.path());
  }
  return found;
}

FoundImages images_under(const fs::path& folder, size_t most, const std::set<fs::path>& passed) {
  FoundImages found;
  search(folder, "", most, passed, {}, found);
  return found;
}

bool is_named_as_list(const fs::path& file) {
  const std::string name = lower_case(file.filename().string());
  // A sample of a submission lists the test images, with labels that are made up.
  return has_word(".csv .tsv .txt .lst .jsonl", fs::path(name).extension().string()) &&
         name.find("submission") == std::string::npos;
}

Bytes read_image_file(const fs::path& path, size_t most, bool from_end) {
  try {
    const InputFile file(path);
    if (file.size() > kMostImageBytes) refuse("it is past the limit of {}", human_bytes(kMostImageBytes));
    const size_t count = std::min(most, file.size());
    return file.read(from_end ? file.size() - count : 0, count);
  } catch (const Error& error) {
    throw BadImage(path.string(), error.what());
  }
}

}  // namespace trainctl
