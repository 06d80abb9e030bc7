"""Write tests/fixtures/images with Pillow: one picture, saved in each way that users' files are.

usage: tools/python tools/peer/make_image_fixtures.py
"""

import struct
from pathlib import Path

import numpy as np
import pillow_heif
from PIL import Image, ImageCms, ImageOps
from torchvision.transforms import v2

TARGET = Path(__file__).resolve().parents[2] / "tests/fixtures/images"
# What to store, so that a viewer which obeys the EXIF orientation shows the picture upright.
STORED_AS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}
LOSSLESS: dict[str, dict[str, object]] = {
    ".png": {},
    ".webp": {"lossless": True},
    ".heic": {"quality": 100, "chroma": 444},
    ".avif": {"quality": 100, "subsampling": "4:4:4"},
}


def bitmap(bits: int, compression: int, pixels: bytes) -> bytes:
    """Eight pixels by three, with a palette of four colours."""
    palette = bytes([30, 140, 200, 0, 220, 110, 40, 0, 60, 20, 130, 0, 200, 230, 150, 0])
    start = 54 + len(palette)
    header = struct.pack("<2sI4xI", b"BM", start + len(pixels), start)
    return (
        header
        + struct.pack("<IiiHHII8xI4x", 40, 8, 3, 1, bits, compression, len(pixels), 4)
        + palette
        + pixels
    )


def write_odd_files() -> None:
    """Each odd-NAME has Pillow's reading of it in seen-odd-NAME.png."""
    random = np.random.default_rng(1)
    files = {
        "runs8.bmp": bitmap(8, 1, bytes([5, 1, 0, 3, 2, 3, 1, 0, 0, 0, 2, 3, 0, 0, 8, 2, 0, 0, 0, 1])),
        "runs4.bmp": bitmap(
            4, 2, bytes([8, 0x12, 0, 0, 0, 4, 0x32, 0x10, 4, 0x33, 0, 0, 3, 0x21, 5, 0, 0, 1])
        ),
        "palette16.bmp": bitmap(16, 0, random.bytes(48)),
        "palette24.bmp": bitmap(24, 0, random.bytes(72)),
    }
    turned = (TARGET / "colour-exif6.jpg").read_bytes()
    files["comment.jpg"] = turned[:2] + b"\xff\xfe\x00\x07hello" + turned[2:]
    for name, content in files.items():
        (TARGET / f"odd-{name}").write_bytes(content)
    Image.fromarray(random.integers(60, 230, (8, 8, 3), np.uint8)).convert("LAB").save(TARGET / "odd-lab.tif")
    for path in TARGET.glob("odd-*"):
        ImageOps.exif_transpose(Image.open(path)).convert("RGB").save(TARGET / f"seen-{path.name}.png")
    # By default Pillow interpolates Lab in a coarse table, up to nine levels off its own exact result.
    profiles = ImageCms.createProfile("LAB"), ImageCms.createProfile("sRGB")
    exact = ImageCms.buildTransform(*profiles, "LAB", "RGB", flags=ImageCms.Flags.NOOPTIMIZE)
    exact.apply(Image.open(TARGET / "odd-lab.tif")).save(TARGET / "seen-odd-lab.tif.png", icc_profile=None)


def main() -> None:
    pillow_heif.register_heif_opener()
    TARGET.mkdir(exist_ok=True)
    corners = np.array([[[200, 30, 30], [30, 200, 30]], [[30, 30, 200], [220, 220, 40]]], dtype=np.uint8)
    picture = Image.fromarray(corners.repeat(8, axis=0).repeat(16, axis=1))
    picture.save(TARGET / "colour.bmp")
    picture.save(TARGET / "colour.gif")
    picture.save(TARGET / "colour.jpg", quality=95, subsampling=0)
    picture.save(TARGET / "colour-progressive.jpg", quality=95, subsampling=0, progressive=True)
    picture.convert("CMYK").save(TARGET / "colour-cmyk.jpg", quality=95)
    picture.quantize(4).save(TARGET / "colour-palette.png")
    picture.convert("RGBA").save(TARGET / "colour-alpha.png")
    for orientation, change in STORED_AS.items():
        exif = Image.Exif()
        exif[0x0112] = orientation
        path = TARGET / f"colour-exif{orientation}.jpg"
        picture.transpose(change).save(path, quality=95, subsampling=0, optimize=True, exif=exif)
        upright = np.array(ImageOps.exif_transpose(Image.open(path)), dtype=int)
        assert abs(upright - np.array(picture)).max() < 8
        picture.transpose(change).save(path.with_suffix(".tif"), compression="tiff_lzw", exif=exif)
        if orientation in (2, 6):
            for suffix, options in LOSSLESS.items():
                picture.transpose(change).save(path.with_suffix(suffix), exif=exif.tobytes(), **options)
    for suffix, options in LOSSLESS.items():
        picture.save(TARGET / f"colour{suffix}", **options)
    picture.save(
        TARGET / "colour-animated.webp", save_all=True, append_images=[picture.rotate(180)], lossless=True
    )
    picture.save(TARGET / "colour.tif")
    picture.save(TARGET / "colour.ppm")
    picture.convert("CMYK").save(TARGET / "colour-cmyk.tif", compression="tiff_adobe_deflate")
    picture.quantize(4).save(TARGET / "colour-palette.tif", compression="packbits")

    veiled = picture.copy()
    veiled.putalpha(
        Image.fromarray(np.array([[255, 128], [64, 0]], dtype=np.uint8).repeat(8, 0).repeat(16, 1))
    )
    Image.alpha_composite(Image.new("RGBA", picture.size, "white"), veiled).convert("RGB").save(
        TARGET / "on-white.png"
    )
    veiled.save(TARGET / "veiled.tif", compression="tiff_lzw")
    for suffix, options in LOSSLESS.items():
        veiled.save(TARGET / f"veiled{suffix}", **options)

    grey = picture.convert("L")
    grey.save(TARGET / "grey.jpg", quality=95)
    grey.convert("LA").save(TARGET / "grey-alpha.png")
    grey.convert("LA").save(TARGET / "grey-alpha.tif")
    for suffix in ("png", "tif", "pgm"):
        Image.fromarray(np.array(grey, dtype=np.uint16) * 257).save(TARGET / f"grey-16bit.{suffix}")
    # Twelve bits in sixteen: the four corners hold 1000, 1100, 1200 and 1300.
    narrow = np.array([[1000, 1100], [1200, 1300]], dtype=np.uint16).repeat(8, 0).repeat(16, 1)
    Image.fromarray(narrow).save(TARGET / "twelve-bits.png")
    picture.resize((1024, 512), Image.Resampling.NEAREST).save(TARGET / "large.jpg", optimize=True)

    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (20, 30, 3), dtype=np.uint8))
    noise.save(TARGET / "noise.png")
    noise.resize((7, 7), Image.Resampling.BILINEAR, box=(5, 0, 25, 20)).save(TARGET / "noise-to-7.png")
    noise.resize((64, 64), Image.Resampling.BILINEAR, box=(6.25, 1.25, 23.75, 18.75)).save(
        TARGET / "noise-to-64.png"
    )
    v2.CenterCrop(9)(v2.Resize(int(9 / 0.8))(noise)).save(TARGET / "noise-cropped.png")
    noise.resize((9, 9), Image.Resampling.BICUBIC).save(TARGET / "noise-squashed.png")
    write_odd_files()


if __name__ == "__main__":
    main()
