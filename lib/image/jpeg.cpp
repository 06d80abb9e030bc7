#include <cstdio>
// The library's header needs FILE.
#include <jerror.h>
#include <jpeglib.h>

#include <memory>

#include "lib/image/raster.h"

namespace trainctl {
namespace {

/// Each scan is a pass over the whole image, so a small file with thousands could take hours.
constexpr int kMostScans = 500;

/// libjpeg fills in what it cannot read with grey, and only warns.
void refuse_lost_data(j_common_ptr common, int /*level*/) {
  auto* info = reinterpret_cast<j_decompress_ptr>(common);
  switch (common->err->msg_code) {
    case JWRN_JPEG_EOF:
      // In a single Huffman scan, the end mark alone may be missing. Any more raises the next warning.
      if (info->output_height > 0 && info->arith_code == 0 && jpeg_has_multiple_scans(info) == 0) return;
      [[fallthrough]];
    case JWRN_HIT_MARKER:
    case JWRN_HUFF_BAD_CODE:
    case JWRN_MUST_RESYNC: throw Unreadable();
    default: return;
  }
}

void count_scans(j_common_ptr common) {
  if (reinterpret_cast<j_decompress_ptr>(common)->input_scan_number > kMostScans)
    throw Unreadable("its scans are past the limit of " + std::to_string(kMostScans));
}

[[noreturn]] void throw_error(j_common_ptr common) {
  throw Unreadable(common->err->msg_code == JERR_BAD_PRECISION
                       ? "it is a JPEG of more than 8 bits; convert it to PNG"
                       : "");
}

/// The inks are stored inverted, as Photoshop does and Pillow assumes.
void remove_black_ink(Raster& raster) {
  uint8_t* out = raster.samples.data();
  for (const uint8_t* in = out; in != raster.samples.data() + raster.size(); in += 4) {
    const int black = in[3];
    for (int c = 0; c < 3; ++c) *out++ = static_cast<uint8_t>((in[c] * black + 127) / 255);
  }
  raster.channels = 3;
  raster.samples.resize(raster.size());
}

}  // namespace

Raster read_jpeg(ByteSpan file, const ReadRequest& request) {
  jpeg_error_mgr errors{};
  jpeg_progress_mgr progress{.progress_monitor = count_scans};
  jpeg_decompress_struct info{.err = jpeg_std_error(&errors)};
  errors.error_exit = throw_error;
  errors.emit_message = refuse_lost_data;
  const std::unique_ptr<jpeg_decompress_struct, void (*)(j_decompress_ptr)> owner(&info,
                                                                                  jpeg_destroy_decompress);
  jpeg_create_decompress(&info);
  info.progress = &progress;
  jpeg_mem_src(&info, octets(file), file.size());
  jpeg_read_header(&info, TRUE);

  const bool has_inks = info.num_components == 4;
  Raster raster = raster_of(info.image_height, info.image_width, has_inks ? 4 : 3);
  info.out_color_space = has_inks ? JCS_CMYK : JCS_RGB;
  const double spare = request.only_checks ? DCTSIZE : request.spare_detail(raster.height, raster.width);
  while (info.scale_denom < DCTSIZE && 2 * info.scale_denom <= spare) info.scale_denom *= 2;
  jpeg_start_decompress(&info);
  const size_t row_bytes = size_t{info.output_width} * raster.channels;
  raster.samples.resize(row_bytes * (request.only_checks ? 1 : info.output_height));
  while (info.output_scanline < info.output_height) {
    JSAMPROW row = raster.samples.data() + (request.only_checks ? 0 : row_bytes * info.output_scanline);
    jpeg_read_scanlines(&info, &row, 1);
  }
  raster.orientation = exif_orientation(file);
  if (request.only_checks) return raster;
  raster.height = static_cast<int>(info.output_height);
  raster.width = static_cast<int>(info.output_width);
  if (has_inks) remove_black_ink(raster);
  return raster;
}

}  // namespace trainctl
