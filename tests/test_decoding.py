import struct
import zlib

import numpy as np
import pytest
from PIL import Image

import fslbench
from fslbench import UserError
from fslbench.data import image_store
from fslbench.data.decoding import as_seen
from samples import pixel_run, png, write, write_folders

GREY = np.array([[0, 60], [130, 255]], np.uint8).repeat(16, 0).repeat(24, 1)
COLOUR = np.stack([GREY, GREY[::-1], 255 - GREY], axis=2)


def transparent(pixels):
    """The image with a hidden first row, and how that looks."""
    alpha = np.full(pixels.shape[:2], 255, np.uint8)
    alpha[0], seen = 0, pixels.copy()
    seen[0] = 255
    return Image.fromarray(np.dstack([pixels, alpha])), seen


@pytest.mark.parametrize(
    ("suffix", "image", "seen"),
    [
        ("png", Image.fromarray(GREY), GREY),
        ("png", *transparent(GREY)),
        ("png", *transparent(COLOUR)),
        ("gif", Image.fromarray(COLOUR).quantize(4), COLOUR),
        ("png", Image.fromarray(GREY.astype(np.uint16) * 257), GREY),
        ("tif", Image.fromarray(GREY.astype(np.float32) / 255), GREY),
        ("jpg", Image.fromarray(COLOUR).convert("CMYK"), COLOUR),
    ],
    ids=["grey", "grey with alpha", "rgba", "palette", "16-bit", "float", "cmyk"],
)
def test_images_load_as_they_look(suffix, image, seen):
    image.save(f"image.{suffix}")
    error = np.asarray(as_seen(f"image.{suffix}"), int) - np.atleast_3d(seen)
    assert np.abs(error).max() <= 2


def test_exif_rotation_is_applied():
    exif = Image.Exif()
    exif[0x0112] = 6  # To be shown turned clockwise.
    Image.fromarray(np.rot90(COLOUR)).save("image.png", exif=exif)
    assert (np.asarray(as_seen("image.png")) == COLOUR).all()


def test_all_unreadable_images_are_named_at_once(classes):
    write_folders("own", classes)
    whole = png(classes["class00"][0])
    header = b"IHDR" + struct.pack(">II", 30_000, 30_000) + whole[24:29]
    write("own/class00/half.png", whole[: len(whole) // 2])
    write("own/class07/page.jpg", "<html>")
    write("own/class19/huge.png", whole[:12] + header + zlib.crc32(header).to_bytes(4) + whole[33:])
    with pytest.raises(UserError, match="(?s)3 of.*half.png.*page.jpg.*huge.png.*80 megapixels"):
        fslbench.describe("own")


def test_processes_decode_like_threads(photos, monkeypatch, tmp_path):
    expected = pixel_run(photos)
    monkeypatch.setenv("FSLBENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(image_store, "IMAGES_WORTH_PROCESSES", 1)
    assert pixel_run(photos, again=True).episode_accuracies == expected.episode_accuracies


def test_a_changed_image_is_decoded_again(classes):
    before = pixel_run(write_folders("own", classes))
    write("own/class00/0.png", png(255 - classes["class00"][0]))
    assert pixel_run("own").data_id != before.data_id


def test_glyphs_are_a_few_hundred_classes_without_twins():
    found = fslbench.describe("glyphs")
    names = {name for part in found.classes.values() for name in part}
    assert 200 <= len(names) <= 500
    assert "latin capital letter a" in names
    assert not names & {"greek capital letter alpha", "cyrillic capital letter a"}
    assert not found.duplicates
