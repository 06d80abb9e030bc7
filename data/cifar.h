#pragma once

#include <array>
#include <optional>

#include "data/dataset.h"
#include "lib/base/os/files.h"

namespace trainctl {

/// CIFAR-10 or CIFAR-100, in the binary version. Lists are separated by spaces.
struct Cifar {
  const char* name;
  int classes;
  size_t label_bytes;  ///< The last one is the label that we use.
  const char* folder;
  const char* train_files;
  const char* val_file;
  const char* names_file;
  const char* default_names;
  const char* pickled_folder;
  const char* pickled_names_file;
  const char* archive;
  const char* md5;
};

const std::array<Cifar, 2>& cifar_sets();

/// The folder of the binary files, if that is `path` or directly inside it.
std::optional<fs::path> find_cifar(const Cifar& set, const fs::path& path);

Data read_cifar(const Cifar& set, const fs::path& folder, const DataSpec& spec);

/// The Python version, as torchvision and Keras leave it, if that is `path` or directly inside it.
std::optional<Data> read_pickled_cifar(Cifar set, const fs::path& path, const DataSpec& spec);

}  // namespace trainctl
