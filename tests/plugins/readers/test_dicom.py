import nibabel
import pydicom
import pytest
from numpy.testing import assert_array_equal
from pydicom import uid
from pydicom.encaps import encapsulate

from octseg import Acquisition, OctsegError
from tests.plugins.readers import builders
from tests.plugins.readers.alignment import assert_aligned
from tests.plugins.readers.builders import BSCAN_SPACING, PATIENT_NAME, SPACING, make_volume
from tests.plugins.readers.dispatch import get_reader, read_scan


def test_dicom_reads_volume_pixels_and_acquisition(tmp_path):
    pixels = make_volume(dtype="u2")
    scan = read_scan(builders.write_dicom(tmp_path / "a.dcm", pixels, lines=builders.make_raster_lines(3, 10)))
    assert_array_equal(scan.pixels, pixels)
    assert scan.acquisition == Acquisition(SPACING, "header", "OS", "header", "volume", "inferior-first")
    positioned_path = builders.write_dicom(tmp_path / "b.dcm", pixels, positions=[(0, 0, -0.25 * k) for k in range(3)])
    assert read_scan(positioned_path).acquisition.spacing[0] == 0.25
    radial = read_scan(
        builders.write_dicom(tmp_path / "c.dcm", pixels, lines=builders.make_radial_lines(3))
    ).acquisition
    assert (radial.pattern, radial.spacing) == ("radial", BSCAN_SPACING)


def test_dicom_inverts_monochrome1_frame(tmp_path):
    pixels = make_volume((1, 11, 21))
    scan = read_scan(
        builders.write_dicom(tmp_path / "a.dcm", pixels, PhotometricInterpretation="MONOCHROME1", ImageLaterality="B")
    )
    assert_array_equal(scan.pixels, 255 - pixels)
    assert scan.acquisition == Acquisition(BSCAN_SPACING, "header")


def test_dicom_decodes_rle_and_reports_missing_decoder(tmp_path):
    dataset = pydicom.dcmread(path := builders.write_dicom(tmp_path / "a.dcm", make_volume()))
    dataset.compress(uid.RLELossless)
    dataset.save_as(path)
    assert_array_equal(read_scan(path).pixels, make_volume())
    dataset.file_meta.TransferSyntaxUID, dataset.PixelData = uid.JPEGLosslessSV1, encapsulate([b"xx"] * 3)
    dataset.save_as(path)
    with pytest.raises(OctsegError, match=r"a\.dcm.*JPEG Lossless.*python-gdcm"):
        read_scan(path)


def test_dicom_skips_fundus_photographs(tmp_path):
    sop_class = uid.OphthalmicPhotography8BitImageStorage
    path = builders.write_dicom(tmp_path / "a.dcm", make_volume()[:1], SOPClassUID=sop_class, Modality="OP")
    assert not get_reader(path).takes(path)
    assert get_reader(path).takes(builders.write_dicom(tmp_path / "b.dcm", make_volume()))
    with pytest.raises(OctsegError, match="not an OCT scan"):
        read_scan(path)


@pytest.mark.parametrize(
    "elements",
    [
        {},
        {"positions": [(1, 2, 3 + 0.12 * k) for k in range(3)]},
        {"positions": [(1, 2, 3 - 0.12 * k) for k in range(3)]},
        {"positions": [(1, 2, 3 + k * k) for k in range(3)]},
        {"positions": [(1, 2, 3 + k) for k in range(3)], "orientation": (0, 0.6, 0.8, 1, 0, 0)},
        {"positions": [(1, 2, 3 + k) for k in range(3)], "ImageOrientationPatient": [0, 0.6, 0.8, 1, 0, 0]},
    ],
)
def test_dicom_output_is_aligned_and_anonymous(tmp_path, elements):
    output_path = assert_aligned(builders.write_dicom(tmp_path / "a.dcm", make_volume(), **elements))
    assert PATIENT_NAME.encode() not in nibabel.load(output_path).to_bytes()
