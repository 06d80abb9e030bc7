#include <cstdlib>

#include "data/cifar.h"
#include "data/shapes.h"
#include "lib/core/error.h"

namespace trainctl {
namespace {

constexpr const char* kHowToGetCifar =
    "Unpack https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz and pass its folder as --data-dir";

fs::path cache_directory() {
  if (const char* cache = std::getenv("XDG_CACHE_HOME"); cache != nullptr && *cache != 0)
    return fs::path(cache) / "trainctl";
  const char* home = std::getenv("HOME");
  return fs::path(home != nullptr ? home : ".") / ".cache" / "trainctl";
}

}  // namespace

Data open_data(const DataSpec& spec) {
  if (spec.dataset == "shapes") {
    if (!spec.data_dir.empty())
      refuse("--dataset shapes is built in and reads no --data-dir. Drop one of the two");
    return make_shapes(spec);
  }
  if (!spec.data_dir.empty()) {
    if (!fs::is_directory(spec.data_dir))
      refuse("--data-dir {} is not a folder. {}", spec.data_dir, kHowToGetCifar);
    if (const auto folder = find_cifar10(spec.data_dir)) return read_cifar10(*folder, spec);
    refuse("--data-dir {} holds no data_batch_1.bin. {}", spec.data_dir, kHowToGetCifar);
  }
  if (const auto folder = find_cifar10(cache_directory())) return read_cifar10(*folder, spec);
  if (spec.dataset != "auto") refuse("--dataset {} needs its files. {}", spec.dataset, kHowToGetCifar);
  Data data = make_shapes(spec);
  data.notices.push_back(
      fmt::format("no CIFAR-10 here, so training on the built-in shapes. {}", kHowToGetCifar));
  return data;
}

}  // namespace trainctl
