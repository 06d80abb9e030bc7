#include "data/packed.h"

#include <set>

#include "data/archive.h"
#include "data/conversion.h"
#include "data/image_files.h"
#include "data/splits.h"
#include "lib/base/os/cache.h"
#include "lib/base/os/text_file.h"
#include "lib/base/text/csv.h"
#include "lib/base/text/terminal.h"
#include "lib/base/text/text.h"

namespace trainctl {
namespace {

constexpr const char* kUnlabelled = "unlabelled";

bool is_parquet(const fs::path& file) { return lower_case(file.extension().string()) == ".parquet"; }

/// By the last part of the shard's path that names a split, as in train-0000.tar or test/0000.parquet. A
/// folder inside the shard may be a class such as "test tube", so it counts only if it has a split's exact
/// name.
std::string split_of_shard(const fs::path& relative, const fs::path& inside = {}) {
  using enum SplitName::Role;
  SplitName::Role role = train;
  for (const fs::path& part : relative) {
    if (const SplitName::Role named = split_name(part.string()).role; named != none) role = named;
  }
  for (const fs::path& part : inside) {
    if (const SplitName named = split_name(part.string()); named.role != none && named.is_exact())
      role = named.role;
  }
  return role == train ? "train" : role == val ? "val" : role == test ? "test" : kUnlabelled;
}

fs::path from_parquet(const fs::path& top, const std::vector<fs::path>& files) {
  std::map<fs::path, std::string> targets;
  std::set<fs::path> sets;
  for (const fs::path& file : files) {
    targets[file] = split_of_shard(file.lexically_relative(top));
    const fs::path folder = file.parent_path();
    sets.insert(split_name(folder.filename().string()).role == SplitName::Role::none ? folder
                                                                                     : folder.parent_path());
  }
  if (sets.size() > 1)
    refuse("{} and {} each hold parquet files. Pass one of them as --data-dir", sets.begin()->string(),
           sets.rbegin()->string());
  return converted_by_python("parquet", targets);
}

/// In a shard of WebDataset, KEY.cls holds the class of the image KEY.jpg. Moves such images from `shard`
/// into the folders of their splits in `top`, and returns their rows for a list of labels. The shard's other
/// images, such as KEY.mask.png, go into a folder that is reported as left out.
std::string take_samples(const fs::path& shard, const fs::path& top, const fs::path& relative,
                         size_t number) {
  std::map<fs::path, std::vector<fs::path>> images_by_label_file;
  for (const fs::path image : images_under(shard).paths) {
    const std::string name = image.filename();
    images_by_label_file[shard / image.parent_path() / (name.substr(0, name.find('.')) + ".cls")].push_back(
        image);
  }
  std::string rows;
  if (std::ranges::none_of(images_by_label_file, [](const auto& entry) { return fs::exists(entry.first); }))
    return rows;
  for (size_t index = 0; const auto& [file, images] : images_by_label_file) {
    const std::string label = fs::exists(file) ? std::string(trimmed(read_utf8(file, 1 << 10))) : "-1";
    const fs::path sample =
        std::ranges::min(images, {}, [](const fs::path& image) { return image.native().size(); });
    for (const fs::path& image : images) {
      const bool is_labelled = image == sample && label != "-1";
      const std::string split = is_labelled ? split_of_shard(relative, image.parent_path()) : kUnlabelled;
      const std::string moved = fmt::format("{}/{:05}-{:09}.jpg", split, number, index++);
      fs::create_directory(top / split);
      fs::rename(shard / image, top / moved);
      if (is_labelled) rows += fmt::format("{},{}\n", moved, csv_text(label));
    }
  }
  return rows;
}

/// Each of several archives becomes a folder of its name, which may be that of a split or a class.
fs::path from_archives(const fs::path& top, const std::vector<fs::path>& files) {
  return converted_once(files, [&](const fs::path& folder) {
    std::string samples;
    for (size_t number = 0; number < files.size(); ++number) {
      const fs::path& file = files[number];
      const fs::path relative = file.lexically_relative(top);
      fs::create_directories(folder / relative.parent_path());
      if (!is_archive(file)) {
        fs::copy_file(file, folder / relative, fs::copy_options::overwrite_existing);
        continue;
      }
      tell(fmt::format("unpacking {} into the cache\n", printable(file.string())));
      const fs::path own = folder / ".unpacking";
      fs::create_directory(own);
      unpack(file, own);
      const std::string rows = take_samples(own, folder, relative, number);
      samples += rows;
      const fs::path target =
          files.size() == 1 ? folder : folder / relative.parent_path() / stem_of_archive(file);
      fs::create_directory(target);
      for (const fs::directory_entry& entry :
           rows.empty() ? visible_entries(own) : std::vector<fs::directory_entry>()) {
        if (fs::exists(target / entry.path().filename()))
          refuse("{} holds {}, as another archive of its name does. Keep one", file.string(),
                 entry.path().filename().string());
        fs::rename(entry.path(), target / entry.path().filename());
      }
      fs::remove_all(own);
      if (fs::is_empty(target) && target != folder) fs::remove(target);
    }
    if (!samples.empty()) write_file_atomically(folder / "labels.csv", {bytes_of("file,label\n" + samples)});
  });
}

}  // namespace

bool is_packed_data(const fs::path& file) { return is_archive(file) || is_parquet(file); }

std::optional<fs::path> unpacked_data(const fs::path& top, const std::vector<fs::path>& files) {
  const auto files_that = [&](const auto& is_wanted) {
    std::vector<fs::path> wanted;
    std::ranges::copy_if(files, std::back_inserter(wanted), is_wanted);
    return wanted;
  };
  if (std::ranges::any_of(files, is_archive))
    return from_archives(top, files_that([](const fs::path& file) {
                           return is_archive(file) || is_named_as_list(file) || file.extension() == ".json";
                         }));
  if (std::ranges::any_of(files, is_parquet)) return from_parquet(top, files_that(is_parquet));
  return std::nullopt;
}

}  // namespace trainctl
