"""Write tests/fixtures/images with Pillow: one picture, saved in each way that users' files are.

usage: tools/python tools/peer/make_image_fixtures.py
"""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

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


def main() -> None:
    TARGET.mkdir(exist_ok=True)
    corners = np.array([[[200, 30, 30], [30, 200, 30]], [[30, 30, 200], [220, 220, 40]]], dtype=np.uint8)
    picture = Image.fromarray(corners.repeat(8, axis=0).repeat(16, axis=1))
    picture.save(TARGET / "colour.png")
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

    grey = picture.convert("L")
    grey.save(TARGET / "grey.jpg", quality=95)
    grey.convert("LA").save(TARGET / "grey-alpha.png")
    Image.fromarray(np.array(grey, dtype=np.uint16) * 257).save(TARGET / "grey-16bit.png")
    picture.save(TARGET / "unsupported.webp")

    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (20, 30, 3), dtype=np.uint8))
    noise.save(TARGET / "noise.png")
    noise.resize((7, 7), Image.Resampling.BILINEAR, box=(5, 0, 25, 20)).save(TARGET / "noise-to-7.png")
    noise.resize((64, 64), Image.Resampling.BILINEAR, box=(6.25, 1.25, 23.75, 18.75)).save(
        TARGET / "noise-to-64.png"
    )


if __name__ == "__main__":
    main()
