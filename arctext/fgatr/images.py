"""Finding and decoding the images in a folder or a zip. A zip is read in place and never unpacked."""

import io
import os
import warnings
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice
from pathlib import Path, PurePosixPath

import torch
from PIL import Image
from torch import Tensor
from torchvision.transforms.functional import pil_to_tensor
from tqdm import tqdm

from arctext.errors import ArcTextError, LimitError
from arctext.fgatr.tones import visible
from arctext.runs.folder import is_leader

SUFFIXES = {".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
MAX_FILE_BYTES = 256 << 20
MAX_DECODED_BYTES = 16 << 30

Size = tuple[int, int, int]  # channels, height, width


class ImageSource:
    """The images under a folder, in a zip, or in one image file. `names` are sorted and relative, with slashes."""

    def __init__(self, path: Path) -> None:
        if not path.exists():
            raise ArcTextError(f"{path} does not exist")
        self.path = path
        self.single = path.is_file() and path.suffix.lower() in SUFFIXES
        self.zipped = path.is_file() and not self.single
        if self.zipped:
            with self._open_zip() as archive:
                found = {name.replace("\\", "/"): name for name in archive.namelist() if not name.endswith("/")}
        elif self.single:
            found = {path.name: ""}
        else:
            found = {name: name for name in _walk(path)}
        self._members = {name: member for name, member in found.items() if self.single or _is_image(name)}
        self.names = sorted(self._members)
        if not self.names:
            raise ArcTextError(f"{path} holds no images ({', '.join(sorted(SUFFIXES))})")

    def where(self, name: str) -> str:
        return str(self.path) if self.single else f"{self.path}/{name}"

    def contents(self, names: Sequence[str]) -> Iterator[bytes]:
        with ExitStack() as stack:
            archive = stack.enter_context(self._open_zip()) if self.zipped else None
            for name in names:
                member = self._members[name]
                try:
                    size = archive.getinfo(member).file_size if archive else (self.path / member).stat().st_size
                    if size > MAX_FILE_BYTES:
                        raise LimitError(f"{self.where(name)} is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
                    with archive.open(member) if archive else (self.path / member).open("rb") as file:
                        content = file.read(size)
                except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
                    raise ArcTextError(f"cannot read {self.where(name)}: {error}") from None
                yield content

    def decode(self, names: Sequence[str], size: Size, progress: bool = True) -> Tensor:
        """The images as bytes of shape (image, *size). Every one that is corrupt is named in one error."""
        if len(names) * size[0] * size[1] * size[2] > MAX_DECODED_BYTES:
            raise LimitError(
                f"{len(names)} images of {size[1]}x{size[2]} pass the limit of {MAX_DECODED_BYTES >> 30} GiB decoded"
            )
        pixels, corrupt = torch.empty(len(names), *size, dtype=torch.uint8), []
        bar = tqdm(names, "reading images", unit="image", leave=False, delay=1, disable=not (progress and is_leader()))
        for index, (name, decoding) in enumerate(zip(bar, _decodings(self.contents(names), size))):
            try:
                pixels[index] = decoding.result()
            except Image.UnidentifiedImageError:
                corrupt.append(f"{self.where(name)}: not an image")
            except Exception as error:  # Pillow's decoders raise many types
                corrupt.append(f"{self.where(name)}: {error}")
        if corrupt:
            raise ArcTextError("\n  ".join([f"cannot decode {len(corrupt)} of the images:", *corrupt[:20]]))
        return pixels

    def _open_zip(self) -> zipfile.ZipFile:
        try:
            return zipfile.ZipFile(self.path)
        except (zipfile.BadZipFile, NotImplementedError, ValueError):
            raise ArcTextError(f"{self.path} is not a folder, an image or a whole zip file") from None


def _walk(root: Path) -> Iterator[str]:
    def refuse(error: OSError) -> None:
        raise ArcTextError(f"cannot read {error.filename}: {error.strerror}")

    for folder, folders, files in os.walk(root, onerror=refuse, followlinks=True):
        relative = Path(folder).relative_to(root)
        above = {(root / parent).resolve() for parent in (relative, *relative.parents)}
        folders[:] = [name for name in folders if Path(folder, name).resolve() not in above]  # links that loop
        yield from ((relative / name).as_posix() for name in files)


def _is_image(name: str) -> bool:
    path = PurePosixPath(name)
    return path.suffix.lower() in SUFFIXES and not any(part.startswith((".", "__MACOSX")) for part in path.parts)


def _decodings(contents: Iterator[bytes], size: Size) -> Iterator[Future[Tensor]]:
    """Decodes a few files at a time, on as many threads as torch has."""
    threads = torch.get_num_threads()
    while some := list(islice(contents, 4 * threads)):
        with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(threads) as pool:
            warnings.simplefilter("error", Image.DecompressionBombWarning)
            decodings = [pool.submit(_decode, content, size) for content in some]
        yield from decodings


def _decode(content: bytes, size: Size) -> Tensor:
    image = visible(Image.open(io.BytesIO(content), formats=FORMATS)).convert("L" if size[0] == 1 else "RGB")
    return pil_to_tensor(image.resize((size[2], size[1]), Image.Resampling.BILINEAR))


def normalise(pixels: Tensor) -> Tensor:
    """What a network sees: each byte as (value - 127.5) / 64."""
    return pixels.to(torch.float32, memory_format=torch.channels_last).sub_(127.5).div_(64)


@dataclass(frozen=True)
class Labelled:
    pixels: Tensor
    labels: Tensor

    def __len__(self) -> int:
        return len(self.labels)

    def batch(self, indices: Tensor, device: torch.device) -> tuple[Tensor, Tensor]:
        """The images as bytes, and their labels."""
        indices = indices.to(self.pixels.device)
        return self.pixels[indices].to(device), self.labels[indices].to(device)
