import io
import shutil
import struct
import zlib

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import fslbench
from fslbench import UserError
from fslbench.data import decoding, depth, pixels
from fslbench.data.decoding import Preprocessing, decode
from fslbench.data.listing import Example
from fslbench.data.loading import find_dataset, load, preprocessing_for
from fslbench.data.pixels import read_pixels
from fslbench.plugin.registry import Registry
from fslbench.specs.request import Protocol
from samples import make_classes, pixel_run, png, write, write_folders

GREY = np.array([[0, 60], [130, 255]], np.uint8).repeat(16, 0).repeat(16, 1)
COLOUR = np.stack([GREY, GREY[::-1], 255 - GREY], axis=2)


def as_seen(path):
    whole = Preprocessing(32, 3, (0,) * 3, (1,) * 3, 32)
    return decode(Example("", "", path), whole).values.transpose(1, 2, 0)


def transparent(values):
    """The image with a hidden first row, and how that looks."""
    alpha = np.full(values.shape[:2], 255, np.uint8)
    alpha[0], seen = 0, values.copy()
    seen[0] = 255
    return Image.fromarray(np.dstack([values, alpha])), seen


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
    monkeypatch.setattr(decoding, "IMAGES_WORTH_PROCESSES", 1)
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


def stored(source):
    protocol = Protocol(image_size=32)
    dataset = find_dataset(source, Registry(), protocol)
    data = load(dataset, None, None, preprocessing_for(dataset, None, protocol))
    return data.store.inputs.astype(int)


def write_deep(root, convert, suffix="tif"):
    """Grey images, of which `convert` gets the values from 0 to 1. Some are dim."""
    random = np.random.default_rng(0)
    for number in range(24):
        values = random.integers(0, 255 if number > 18 else 40, (32, 32), endpoint=True) / 255
        path = write(f"{root}/k{number // 4}/{number}.{suffix}", b"")
        Image.fromarray(convert(values)).save(path)
    return root


def one_odd_pixel(odd):
    def convert(values):
        values = values.astype(np.float32)
        values[0, 0] = odd
        return values

    return convert


DEPTHS = {
    "10 bits": (lambda x: (1023 * x).round().astype(np.uint16), 1023),
    "12 bits": (lambda x: (4095 * x).round().astype(np.uint16), 4095),
    "16 bits": (lambda x: (65535 * x).round().astype(np.uint16), 65535),
    "8 bits in 32": (lambda x: (255 * x).round().astype(np.int32), 255),
    "floats to 255": (lambda x: (255 * x).astype(np.float32), 255),
    **{f"one {odd}": (one_odd_pixel(odd), 1) for odd in (1.02, 1e6, -9999, np.nan, np.inf)},
}


@pytest.mark.parametrize("kind", DEPTHS)
def test_deep_images_share_one_scale(kind):
    convert, white = DEPTHS[kind]
    expected = stored(write_deep("plain", lambda x: (255 * x).round().astype(np.uint8)))
    assert np.abs(stored(write_deep("deep", convert)) - expected)[..., 1:].max() <= 1
    assert pixel_run("deep").pixel_range == (0, white)


def png_of_16_bits(values):
    def chunk(kind, body):
        return len(body).to_bytes(4) + kind + body + zlib.crc32(kind + body).to_bytes(4)

    header = struct.pack(">IIBBBBB", *values.shape[1::-1], 16, 2, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    )


def tiff(values):
    """uint16 [height, width, bands], which Pillow can't write."""
    height, width, bands = values.shape
    data = struct.pack(f"<{bands}H", *[16] * bands) + values.astype("<u2").tobytes()
    tags = {256: width, 257: height, 258: 8, 259: 1, 262: 2 if bands == 3 else 1}
    tags |= {273: 8 + 2 * bands, 277: bands, 278: height, 279: values.size * 2}
    index = b"".join(
        struct.pack("<HHII", tag, 3, bands if tag == 258 else 1, value)
        for tag, value in tags.items()
    )
    start = struct.pack("<2sHI", b"II", 42, 8 + len(data))
    return start + data + struct.pack("<H", len(tags)) + index + bytes(4)


@pytest.mark.parametrize("encode", [png_of_16_bits, tiff])
def test_12_bit_colour_keeps_its_low_bits(encode):
    values = np.random.default_rng(0).integers(4096, size=(6, 9, 3))
    assert (read_pixels(encode(values)) == values).all()


@given(st.integers(8, 16), st.integers(0, 2**32), st.floats(0.55, 1))
def test_the_scale_is_that_of_the_bits(bits, seed, brightest):
    images = np.random.default_rng(seed).random((5, 400)) * np.c_[[0.1, 0.2, 0.5, 1, 1]]
    values = (images * brightest * (2**bits - 1)).round()
    assert depth.range_for(list(map(depth.span_of, values))) == (0, 2**bits - 1)


@pytest.mark.parametrize(("of_most", "of_few"), [(1, 60000), (60000, 1)])
def test_images_that_no_one_scale_can_show_are_refused(of_most, of_few):
    write_deep("own", lambda x: (x * (of_few if x.max() > 0.5 else of_most)).astype(np.float32))
    with pytest.raises(UserError, match="would be blank"):
        fslbench.describe("own")


@pytest.mark.parametrize("noise", [1, 12])
def test_a_few_bright_pixels_may_be_the_signal(noise):
    values = np.random.default_rng(0).integers(noise, size=(100, 100))
    values[:2, :2] = [[3000, 3100], [3200, 3300]]
    assert depth.span_of(values) == (0, 3200)


def test_tensors_to_255_are_read_and_other_channels_refused(classes):
    pairs = [(torch.tensor(x).permute(2, 0, 1), y) for y in classes for x in classes[y]]
    assert (stored([(x.float(), y) for x, y in pairs]) == stored(pairs)).all()
    for channels in (2, 4):
        with pytest.raises(UserError, match="1 or 3 channels"):
            fslbench.describe([(torch.rand(channels, 8, 8), 0)])


def saved(image, **options):
    output = io.BytesIO()
    image.save(output, "TIFF", **options)
    return output.getvalue()


PAGE = Image.fromarray(GREY)
DICOM = bytes(128) + b"DICM" + bytes(64)


@pytest.mark.parametrize(
    ("suffix", "content", "cause"),
    [
        ("tif", saved(PAGE, save_all=True, append_images=[PAGE, PAGE]), "3 pages"),
        ("tif", saved(Image.fromarray(np.dstack([COLOUR, GREY // 8 + 1]))), "4 bands"),
        ("tif", tiff(np.ones((8, 8, 13))), "13 bands"),
        ("png", DICOM, "DICOM"),
        ("dcm", DICOM, "20 .dcm files. Convert"),
    ],
    ids=["pages", "infrared", "multispectral", "renamed DICOM", "DICOM"],
)
def test_what_would_be_read_in_part_is_refused_briefly(suffix, content, cause, cli):
    for number in range(40):
        write(f"own/k{number % 2}/{number}.{suffix}", content)
    reply = cli("data own")
    assert reply.status == 2
    assert cause in reply.err
    assert len(reply.err.strip().splitlines()) <= 2


def test_a_preview_page_is_no_page():
    content = saved(PAGE, save_all=True, append_images=[PAGE.resize((4, 4))])
    assert (np.asarray(read_pixels(content))[..., 0] == GREY).all()


def test_heic_photos_are_read_or_ask_for_the_extra(monkeypatch):
    import pillow_heif

    pillow_heif.from_pillow(Image.fromarray(COLOUR)).save("photo.heic", quality=-1, chroma=444)
    assert np.abs(as_seen("photo.heic").astype(int) - COLOUR).max() <= 2
    monkeypatch.setattr(pixels, "_formats", lambda: pixels.FORMATS)
    with pytest.raises(ValueError, match="pip install pillow-heif"):
        read_pixels("photo.heic")


def test_a_folder_that_changes_while_it_is_decoded_leaves_no_store(classes, monkeypatch):
    write_folders("own", classes)
    new, original = png(255 - classes["class00"][0]), decoding.decode

    def change(example, preprocessing):
        if example.file == "class19/7.png":
            write("own/class00/0.png", new)
        return original(example, preprocessing)

    with monkeypatch.context() as patch, pytest.raises(UserError, match="changed while"):
        patch.setattr(decoding, "decode", change)
        fslbench.describe("own")
    assert (stored("own") == stored(shutil.copytree("own", "copy"))).all()


def test_a_store_is_no_larger_than_its_source_and_replaces_its_earlier_one(classes, empty_cache):
    write_folders("own", classes)
    pixel_run("own", protocol={"image_size": 96})
    write("own/class00/0.png", png(255 - classes["class00"][0]))
    pixel_run("own", protocol={"image_size": 96})
    (store,) = empty_cache.glob("images/*/inputs.bin")
    assert store.stat().st_size == 160 * 3 * 16 * 16


def test_large_images_after_small_ones_keep_their_size():
    write_folders("own", make_classes("abc", images=8, side=16))
    write_folders("own", make_classes("xyz", images=8, side=64))
    assert stored("own").shape[-1] == 32
