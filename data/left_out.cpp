#include "data/left_out.h"

#include <set>
#include <unordered_set>

#include "data/image_files.h"
#include "data/packed.h"
#include "lib/base/text/units.h"

namespace trainctl {

std::vector<std::string> left_out_of(const std::vector<Listing*>& parts, const fs::path& top) {
  const auto from_top = [&](const fs::path& path) {
    return fs::absolute(path).lexically_normal().lexically_relative(
        (fs::absolute(top) / "").lexically_normal());
  };
  std::set<fs::path> class_folders;
  std::unordered_set<std::string> used;
  for (const Listing* part : parts) {
    for (const fs::path& folder : part->folders) class_folders.insert(from_top(folder));
    if (!part->is_list) continue;
    used.insert(from_top(part->source));
    const fs::path root = from_top(part->root);
    for (const auto& entry : part->files) {
      for (const std::string& file : entry.second) used.insert((root / file).lexically_normal());
    }
  }

  const FoundImages rest = images_under(top, SIZE_MAX, class_folders);
  struct Place {
    fs::path folder;  ///< The deepest that has all of these images.
    int64_t images = 0;
  };
  std::map<fs::path, Place> by_first_folder;
  int64_t images = 0;
  for (const fs::path image : rest.paths) {
    if (used.contains(image)) continue;
    ++images;
    const fs::path folder = image.parent_path();
    Place& place =
        by_first_folder.try_emplace(folder.empty() ? folder : *folder.begin(), Place{folder}).first->second;
    while (std::mismatch(place.folder.begin(), place.folder.end(), folder.begin(), folder.end()).first !=
           place.folder.end())
      place.folder = place.folder.parent_path();
    ++place.images;
  }
  std::vector<std::string> places, files, notices;
  for (const auto& [first, place] : by_first_folder)
    places.push_back(fmt::format("{} in {}", with_commas(place.images),
                                 (first.empty() ? top : top / place.folder).string()));
  if (images > 0)
    notices.push_back(
        fmt::format("left out {} that no split has: {}", counted(images, "image"), some_of(places)));
  for (const std::string& file : rest.other_files) {
    if ((is_named_as_list(file) || is_packed_data(file)) && !used.contains(file)) files.push_back(file);
  }
  if (!files.empty())
    notices.push_back(fmt::format("these files of {} are not read as lists of images, or unpacked: {}",
                                  top.string(), some_of(files)));
  return notices;
}

}  // namespace trainctl
