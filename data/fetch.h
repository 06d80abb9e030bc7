#pragma once

#include "data/cifar.h"

namespace trainctl {

struct FetchRequest {
  const Cifar& set;
  std::string url;  ///< Empty: the authors' site.
  std::string md5;  ///< Empty: the official archive's.
};

/// Downloads, checks and unpacks a data set into the cache, unless it is there, and returns its folder.
/// The folder appears whole or not at all, and an interrupted download goes on where it stopped.
fs::path fetch_cifar(const FetchRequest& request);

}  // namespace trainctl
