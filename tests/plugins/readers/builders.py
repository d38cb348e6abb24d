"""Writers of small device files, based on the formats' layouts. Arrays have shape (B-scan, depth, A-scan)."""

import io
import struct

import numpy as np
from PIL import Image

PATIENT_ID = "ID-90210"
PATIENT_NAME = "Zzyzx"
SPACING = (0.12, 0.0039, 0.0117)
BSCAN_SPACING = (None, *SPACING[1:])
"""The spacing of a scan without a distance between B-scans."""
MISSING_VALUE = np.finfo(np.float32).max


def make_volume(shape=(3, 12, 20), dtype="u1", seed=0):
    return np.random.default_rng(seed).integers(1, 250, shape).astype(dtype)


def make_raster_lines(bscan_count, distance=SPACING[0]):
    """Return (x0, y0, x1, y1) for each B-scan of a volume whose first B-scan is the most inferior."""
    return [(1, 7 - distance * index, 7, 7 - distance * index) for index in range(bscan_count)]


def make_radial_lines(bscan_count):
    angles = np.arange(bscan_count) * np.pi / bscan_count
    return [(4 - 3 * x, 4 - 3 * y, 4 + 3 * x, 4 + 3 * y) for x, y in zip(np.cos(angles), np.sin(angles), strict=True)]


def write_vol(path, linear, boundaries=(), patient=PATIENT_ID, eye="OD", pattern=3, lines=None, spacing=SPACING):
    """Write a .vol file. `boundaries` are (B-scan, A-scan) depths in the device's order: ILM, BM, RNFL, ..."""
    bscan_count, height, width = linear.shape
    bscan_header_size = 256 + 4 * width * len(boundaries)
    header = bytearray(2048)
    struct.pack_into(
        "<12s3I3d2I", header, 0, b"HSF-OCT-103", width, bscan_count, height, *np.take(spacing, [2, 0, 1]), 4, 4
    )
    struct.pack_into("<4s8xiI36x21s", header, 84, eye.encode(), pattern, bscan_header_size, patient.encode("latin-1"))
    with path.open("wb") as file:
        file.write(header + bytes(16))
        for index, line in enumerate(lines or make_raster_lines(bscan_count)):
            file.write(
                struct.pack("<12sI4d2I", b"HSF-BS-103", bscan_header_size, *line, len(boundaries), 256).ljust(
                    256, b"\0"
                )
            )
            for depths in boundaries:
                file.write(np.nan_to_num(depths[index], nan=MISSING_VALUE).astype("<f4").tobytes())
            file.write(linear[index].astype("<f4").tobytes())
    return path


def write_xml(path, pixels, boundaries=None, patient=PATIENT_ID, eye="L", lines=None, end_tag="End"):
    """Write an XML export and its B-scan images. With `end_tag="Center"`, the `lines` describe circles."""
    bscan_count, height, width = pixels.shape
    images = ""
    for index, (x0, y0, x1, y1) in enumerate(lines or make_raster_lines(bscan_count)):
        Image.fromarray(pixels[index]).save(path.with_name(f"{path.stem}-{index}.tif"))
        segmentation = "".join(
            f"<SegLine><Name>{name}</Name><Array>{' '.join(map(str, depths[index]))}</Array></SegLine>"
            for name, depths in (boundaries or {}).items()
        )
        images += (
            "<Image><ImageType><Type>OCT</Type></ImageType><OphthalmicAcquisitionContext>"
            f"<Width>{width}</Width><Height>{height}</Height><ScaleX>{SPACING[2]}</ScaleX><ScaleY>{SPACING[1]}</ScaleY>"
            f"<Start><Coord><X>{x0}</X><Y>{y0}</Y></Coord></Start>"
            f"<{end_tag}><Coord><X>{x1}</X><Y>{y1}</Y></Coord></{end_tag}>"
            f"</OphthalmicAcquisitionContext><ImageData><ExamURL>file:///C:\\export\\{path.stem}-{index}.tif</ExamURL>"
            f"</ImageData><Segmentation>{segmentation}</Segmentation></Image>"
        )
    path.write_text(
        f"<HEDX><BODY><Patient><PatientID>{patient}</PatientID><LastName>{PATIENT_NAME}</LastName>"
        f"<Study><Series><Laterality>{eye}</Laterality>{images}</Series></Study></Patient></BODY></HEDX>",
        "utf-8",
    )
    return path


def write_e2e(path, series, patient=PATIENT_ID):
    """Write an E2E file. Each item of `series` is (16-bit codes, "R" or "L", pattern)."""
    records = [(-1, -1, -1, 9, struct.pack("<31s66sIc25s", b"", PATIENT_NAME.encode(), 0, b"F", patient.encode()))]
    for series_id, (codes, eye, pattern) in enumerate(series, 1):
        bscan_count, height, width = codes.shape
        records.append((1, series_id, -1, 11, bytes(14) + eye.encode() + bytes(12)))
        for index in reversed(range(bscan_count)):
            bscan_header = struct.pack(
                "<4x2I4f8xf20x4I", height, width, -10, index, 10, index, SPACING[1], width, bscan_count, index, pattern
            )
            records.append((1, series_id, 2 * index, 10004, bscan_header.ljust(428, b"\0")))
            image = struct.pack("<5I", 2 * height * width, 0x02200201, height * width, height, width)
            records.append((1, series_id, 2 * index, 2**30, image + codes[index].astype("<u2").tobytes()))
    start, entries, containers = 140 + 44 * len(records), [], []
    for study_id, series_id, slice_number, record_type, content in records:
        position, ids = (
            140 + 44 * len(entries),
            struct.pack("<4i2H2I", 1, study_id, series_id, slice_number, 1, 0, record_type, 0),
        )
        entries.append(struct.pack("<4I", position, start, len(content), 0) + ids)
        containers.append(struct.pack("<12s5I", b"MDbData", 0, position, start, len(content), 0) + ids + content)
        start += len(containers[-1])
    headers = [struct.pack("<12sI20x4I", magic, 100, len(records), 88, 0, 0) for magic in (b"MDbMDir", b"MDbDir")]
    path.write_bytes(b"".join([struct.pack("<12sI20x", b"CMDb", 100), *headers, *entries, *containers]))
    return path


def write_topcon(path, pixels, patient=PATIENT_ID, eye=1, mode=2):
    """Write 8-bit `pixels` as JPEG 2000, as in .fda files, and 16-bit `pixels` uncompressed, as in .fds files."""
    bscan_count, height, width = pixels.shape
    if pixels.dtype == np.uint8:
        name, image = b"@IMG_JPEG", struct.pack("<B6I", mode, 0, 0, width, height, bscan_count, 0)
        for bscan in pixels:
            Image.fromarray(bscan).save(buffer := io.BytesIO(), "JPEG2000")
            image += struct.pack("<I", buffer.tell()) + buffer.getvalue()
    else:
        name = b"@IMG_SCAN_03" if path.suffix == ".fds" else b"@IMG_MOT_COMP_03"
        image = (
            struct.pack("<B4IBI", mode, width, height, 16, bscan_count, 0, pixels.nbytes)
            + pixels.astype("<u2").tobytes()
        )
    chunks = {
        b"@PATIENT_INFO_02": struct.pack("<32s32s32s8xB", patient.encode(), b"", PATIENT_NAME.encode(), 1).ljust(
            640, b"\0"
        ),
        b"@CAPTURE_INFO_02": struct.pack("<2B104x6H", eye, mode, 2020, 1, 2, 3, 4, 5),
        b"@PARAM_SCAN_04": struct.pack(
            "<12x5d2x", SPACING[2] * width, SPACING[0] * bscan_count, SPACING[1] * 1000, 0, 0
        ),
        name: image,
    }
    body = b"".join(bytes([len(key)]) + key + struct.pack("<I", len(value)) + value for key, value in chunks.items())
    path.write_bytes(b"FOCT" + path.suffix[1:].upper().encode() + struct.pack("<2I", 2, 1000) + body + b"\0")
    return path


def _make_dataset(**elements):
    from pydicom import Dataset

    dataset = Dataset()
    dataset.update(elements)
    return dataset


def write_dicom(
    path, pixels, patient=PATIENT_ID, orientation=(1, 0, 0, 0, 1, 0), positions=None, lines=None, **elements
):
    """Write a volume with functional groups, or a single frame without. `measures` overrides the pixel measures."""
    from pydicom import FileMetaDataset, uid

    measures = elements.pop("measures", {"PixelSpacing": list(SPACING[1:]), "SliceThickness": SPACING[0]})
    dataset = _make_dataset(
        SOPClassUID=uid.OphthalmicTomographyImageStorage,
        SOPInstanceUID=uid.generate_uid(),
        Modality="OPT",
        PatientID=patient,
        PatientName=PATIENT_NAME,
        PatientBirthDate="19470203",
        ImageLaterality="L",
    )
    dataset.file_bscan_header = FileMetaDataset()
    dataset.set_pixel_data(pixels if len(pixels) > 1 else pixels[0], "MONOCHROME2", 8 * pixels.itemsize)
    if len(pixels) == 1:
        dataset.update(measures)
    else:
        shared_group, frames = (
            _make_dataset(PixelMeasuresSequence=[_make_dataset(**measures)]),
            [_make_dataset() for _ in pixels],
        )
        if orientation:
            shared_group.PlaneOrientationSequence = [
                _make_dataset(ImageOrientationPatient=[f"{value:.8f}" for value in orientation])
            ]
        for frame, position in zip(frames, () if positions is None else positions, strict=False):
            frame.PlanePositionSequence = [_make_dataset(ImagePositionPatient=[f"{value:.8f}" for value in position])]
        for frame, (x0, y0, x1, y1) in zip(frames, lines or (), strict=False):
            location = _make_dataset(ReferenceCoordinates=[y0, x0, y1, x1], OphthalmicImageOrientation="LINEAR")
            frame.OphthalmicFrameLocationSequence = [location]
        dataset.SharedFunctionalGroupsSequence, dataset.PerFrameFunctionalGroupsSequence = [shared_group], frames
    dataset.update(elements)
    dataset.save_as(path, enforce_file_format=True)
    return path


def write_duke(path, pixels, boundaries, fluid=None, compressed=True):
    """Write a Duke file, which has no patient id. `boundaries` has shape (8 for DME or 3 for AMD, B-scan, A-scan)."""
    from scipy.io import savemat

    variables = {"images": pixels.transpose(1, 2, 0)}
    if len(boundaries) == 8:
        variables["manualLayers1"] = boundaries.transpose(0, 2, 1) + 1
    else:
        variables |= {"layerMaps": boundaries.transpose(1, 2, 0) + 1, "Age": 70}
    if fluid is not None:
        variables["manualFluid1"] = fluid.transpose(1, 2, 0)
    savemat(path, variables, do_compression=compressed)
    return path
