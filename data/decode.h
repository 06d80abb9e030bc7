#pragma once

#include <memory>
#include <string>

#include "data/image.h"
#include "lib/core/error.h"

namespace trainctl {

constexpr int64_t kMostImagePixels = 200'000'000;
constexpr size_t kMostImageBytes = size_t{512} << 20;

/// An image or record that cannot be used. The message names it and the cause.
class BadImage : public Error {
 public:
  BadImage(const std::string& name, const std::string& cause) : Error(kExitUsage, name + ": " + cause) {}
};

/// The format that a file's first bytes announce, supported or not; "" if it is no image.
std::string image_format(ByteSpan head);

/// The size, if the first and last bytes look like those of a whole image that can be decoded.
std::optional<Shape> quick_look(ByteSpan head, ByteSpan tail);

/// RGB, turned as its EXIF orientation says. Alpha is dropped.
class DecodedImage {
 public:
  /// Throws BadImage.
  DecodedImage(ByteSpan file, const std::string& name);
  const ImageView& view() const { return view_; }

 private:
  void orient(int orientation);

  std::unique_ptr<uint8_t, void (*)(void*)> decoded_;
  std::vector<uint8_t> turned_;
  ImageView view_;
};

}  // namespace trainctl
