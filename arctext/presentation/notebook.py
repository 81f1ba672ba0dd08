"""Lets a notebook show an Architecture as its picture."""

from arctext.architecture import Architecture


def _picture(arch: Architecture) -> str | None:
    from arctext.presentation.draw import draw

    return draw(arch)._repr_svg_()


def show_pictures() -> None:
    """Set from outside, because drawing depends on Architecture and so Architecture cannot depend on drawing."""
    Architecture._repr_svg_ = _picture  # type: ignore[attr-defined]
