from numpy.testing import assert_array_equal

from octseg import Acquisition
from tests.plugins.readers.builders import make_volume
from tests.plugins.readers.dispatch import get_reader, read_scan


def test_zeiss_parses_shape_eye_and_patient_from_file_name(tmp_path):
    path = tmp_path / "POST01_Macular Cube 20x3_1-2-2020_3-4-5_OD_sn7_cube_z.img"
    pixels = make_volume((3, 1024, 20))
    pixels[:, ::-1, ::-1].tofile(path)
    scan = read_scan(path)
    assert_array_equal(scan.pixels, pixels)
    assert scan.acquisition == Acquisition(eye="OD", eye_origin="file name", pattern="volume")
    assert get_reader(path).patient(path) == "POST01"
    noise_path = path.with_name(path.name.replace("cube_z", "noise"))
    noise_path.write_bytes(bytes(1024))
    assert (get_reader(path).takes(path), get_reader(path).takes(noise_path)) == (True, False)


def test_zeiss_infers_shape_of_renamed_cube_from_file_size(tmp_path):
    with (tmp_path / "POST.img").open("wb") as file:
        file.truncate(200 * 1024 * 200)
    scan = read_scan(tmp_path / "POST.img")
    assert (scan.pixels.shape, scan.acquisition.eye) == ((200, 1024, 200), None)
