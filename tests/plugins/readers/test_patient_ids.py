import pytest

from tests.plugins.readers import builders
from tests.plugins.readers.builders import PATIENT_ID, make_volume
from tests.plugins.readers.dispatch import get_reader, read_scan


@pytest.mark.parametrize("patient", [PATIENT_ID, ""])
def test_patient_id_is_read_from_header_and_excluded_from_scan(tmp_path, patient):
    for path in (
        builders.write_vol(tmp_path / "a.vol", make_volume(), patient=patient),
        builders.write_xml(tmp_path / "a.xml", make_volume(), patient=patient),
        builders.write_e2e(tmp_path / "a.e2e", [(make_volume(), "R", 3)], patient),
        builders.write_topcon(tmp_path / "a.fda", make_volume(), patient),
        builders.write_dicom(tmp_path / "a.dcm", make_volume(), patient),
    ):
        assert get_reader(path).patient(path) == (patient or None)
        assert PATIENT_ID not in repr(read_scan(path))
