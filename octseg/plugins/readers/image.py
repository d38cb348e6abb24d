"""Standard 2-D image files."""

from pathlib import Path

from octseg import PICTURE_SUFFIXES, Reader, Scan, open_image, png_acquisition
from octseg.plugins.readers._errors import translate_read_errors
from octseg.plugins.readers._images import to_grayscale


class ImageReader(Reader):
    """PNG, JPEG and BMP files of one B-scan: 8-bit, 16-bit or color."""

    suffixes = PICTURE_SUFFIXES

    def read(self, path: Path) -> Scan:
        with translate_read_errors(path, "a PNG, JPEG or BMP image"):
            image = open_image(path)
            return Scan(to_grayscale(image)[None], png_acquisition(image))
