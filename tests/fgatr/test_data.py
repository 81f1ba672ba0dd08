import io
import struct
import zipfile
import zlib
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from arctext import ArcTextError
from arctext.fgatr.dataset import Dataset
from arctext.fgatr.images import ImageSource
from tests.data import data_file


def encoded(image, kind="PNG"):
    image.save(content := io.BytesIO(), kind)
    return content.getvalue()


GREY = encoded(Image.new("L", (5, 9), 100))
PLAIN = [f"{label}/{number}.png" for label in "ab" for number in range(10)]


def zipped(folder, files):
    with zipfile.ZipFile(folder / "data.zip", "w") as archive:
        for name, content in (files if isinstance(files, dict) else dict.fromkeys(files, GREY)).items():
            archive.writestr(name, content)
    return folder / "data.zip"


def test_every_kind_of_image_gives_the_same_pixels(tmp_path):
    files = {
        "grey.png": GREY,
        "rgba-png.JPG": encoded(Image.new("RGBA", (30, 2), (100, 100, 100, 255))),
        "palette.gif": encoded(Image.new("L", (4, 4), 100).convert("P"), "GIF"),
        "cmyk.jpeg": encoded(Image.new("RGB", (8, 8), (100, 100, 100)).convert("CMYK"), "JPEG"),
        "16-bit.tif": encoded(Image.fromarray(np.full((3, 3), 100 * 257, np.uint16)), "TIFF"),
    }
    source = ImageSource(zipped(tmp_path, files))
    pixels = source.decode(source.names, (3, 6, 7))
    assert pixels.shape == (5, 3, 6, 7)
    assert pixels.unique().tolist() == [100]


def decoded(folder, content):
    return ImageSource(zipped(folder, {"image.png": content})).decode(["image.png"], (1, 1, 256)).flatten()


@pytest.mark.parametrize(
    ("bits", "dtype"), [(8, np.int32), (8, np.uint16), (11, np.uint16), (12, np.int32), (16, ">u2")]
)
def test_a_sensors_range_keeps_every_grey_level(tmp_path, bits, dtype):
    ramp = Image.fromarray((np.arange(256)[None] << bits - 8).astype(dtype))
    assert decoded(tmp_path, encoded(ramp, "TIFF")).tolist() == list(range(256))


@pytest.mark.parametrize(("shade", "background"), [(0, 255), (255, 0)])
@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_a_shape_on_transparency_stands_out(tmp_path, mode, shade, background):
    image = Image.new("RGBA", (256, 1), (shade, shade, shade, 0))
    image.paste((shade, shade, shade, 255), (0, 0, 100, 1))
    assert decoded(tmp_path, encoded(image.convert(mode))).tolist() == [shade] * 100 + [background] * 156


def deep_colour_png(value):
    """Pillow cannot write 16-bit colour."""
    chunks = {
        b"IHDR": struct.pack(">IIBBBBB", 1, 1, 16, 2, 0, 0, 0),
        b"IDAT": zlib.compress(struct.pack(">B3H", 0, value, value, value)),
        b"IEND": b"",
    }
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))
        for name, body in chunks.items()
    )


def test_pixels_whose_picture_would_be_lost_are_refused(tmp_path):
    assert decoded(tmp_path, deep_colour_png(200 << 8)).unique().tolist() == [200]
    for content, message in (
        (deep_colour_png(2047), "only 3 bits"),
        (deep_colour_png(255), "only 0 bits"),
        (encoded(Image.fromarray(np.array([[-5, 9]], np.int32)), "TIFF"), "negative pixels"),
        (encoded(Image.new("F", (2, 2)), "TIFF"), "floating-point"),
    ):
        with pytest.raises(ArcTextError, match=message):
            decoded(tmp_path, content)


def test_corrupt_images_are_named(tmp_path):
    noise = encoded(Image.effect_noise((64, 64), 50))
    source = ImageSource(zipped(tmp_path, {"a/fine.png": GREY, "a/cut.png": noise[:900], "a/empty.jpg": b""}))
    with pytest.raises(ArcTextError, match=r"2 of the images:\n.*a/cut.png.*\n.*a/empty.jpg"):
        source.decode(source.names, (3, 4, 4))


def test_wrapping_folders_and_stray_files_change_nothing(tmp_path):
    clean = Dataset(zipped(tmp_path, PLAIN))
    expected = clean.fingerprint, [sample.path for sample in clean.split(0, None)[1]]
    strays = ["__MACOSX/set/a/._0.png", "set/v1/a/.hidden.png", "set/v1/a/Thumbs.db", "set/v1/cover.png", "../out.png"]
    messy = Dataset(zipped(tmp_path, [f"set/v1/{name}".replace("/", "\\") for name in PLAIN[::-1]] + strays))
    assert (messy.fingerprint, [sample.path for sample in messy.split(0, None)[1]]) == expected
    assert [path.name for path in tmp_path.iterdir()] == ["data.zip"]


def test_a_split_in_folders_is_kept(tmp_path):
    parts = {"Train": 3, "val": 2, "test": 1}
    names = [
        f"{part}/{label}/{number}.png" for part, count in parts.items() for label in "ab" for number in range(count)
    ]
    train, test = Dataset(zipped(tmp_path, names)).split(0, None)
    assert (len(train), [sample.path for sample in test]) == (10, ["test/a/0.png", "test/b/0.png"])


def test_the_split_is_seeded_and_takes_a_fifth_of_each_class(tmp_path):
    dataset = Dataset(zipped(tmp_path, PLAIN))
    (train, test), again, other = (dataset.split(seed, None) for seed in (0, 0, 1))
    assert (train, test) == again != other
    assert Counter(sample.label for sample in test) == {"a": 2, "b": 2}
    assert sorted(sample.path for sample in train + test) == PLAIN


@pytest.mark.parametrize("line", ["{},{}\n", ' "./{}"; {} \r\n\r\n', "{}\t{}\n"])
def test_groups_stay_on_one_side(tmp_path, line):
    header = "\ufeff" + line.replace("./", "").format("Path", "group")
    (tmp_path / "groups.csv").write_text(header + "".join(line.format(n, i // 2) for i, n in enumerate(PLAIN)))
    for seed in range(5):
        _, test = Dataset(zipped(tmp_path, PLAIN)).split(seed, tmp_path / "groups.csv")
        assert list(Counter(PLAIN.index(sample.path) // 2 for sample in test).values()) == [2, 2]


@pytest.mark.parametrize(
    ("names", "groups", "message"),
    [
        (["readme.txt"], None, "holds no images"),
        (["0.png", "1.png"], None, "no class folders"),
        (["train/0.png", "test/0.png"], None, "no class folders"),
        (PLAIN[:10], None, "at least two class folders"),
        (["a/0.png", "b/0.png"], None, "too few images"),
        (["train/a/0.png", "test/b/0.png"], None, "no training image of the class 'b'"),
        (PLAIN, "path,group\nelse/0.png,1\n", "names none of the images"),
        (PLAIN, "path,group\na/0.png,1\na/0.png,2\n", ":3: a/0.png is already in group 1"),
        (PLAIN, "file,group\na/0.png,1\n", "no column 'path'"),
        (PLAIN, "Near copies\npath,group\na/0.png,1\na/0.png,2\n", ":4: a/0.png is already in group 1"),
    ],
)
def test_faults_are_named(tmp_path, names, groups, message):
    (tmp_path / "groups.csv").write_text(groups or "")
    with pytest.raises(ArcTextError, match=message):
        Dataset(zipped(tmp_path, names)).split(0, groups and tmp_path / "groups.csv")


def test_mtarsi_originals_load():
    dataset = Dataset(data_file("mtarsi/originals.zip"))
    train, test = dataset.load(dataset.split(0, None), (3, 16, 16))
    assert (train.labels.bincount().tolist(), test.labels.bincount().tolist()) == ([16] * 4, [4] * 4)
