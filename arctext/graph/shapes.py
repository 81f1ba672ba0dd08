"""Shapes, in torch's axis order, and the batch axis.

No batch size is ever stored. A large prime stands in for it, so shape rules are plain integer arithmetic and an axis
of k times the batch is recognised wherever reshaping has moved it. A size that depends on a named one is a
`Formula`, which computes like an integer and is typed as one.
"""

from functools import lru_cache

from arctext import limits
from arctext.errors import ShapeError
from arctext.sizes.formulas import Formula, is_named, simplest, value_of
from arctext.sizes.terms import BATCH as BATCH

Shape = tuple[int, ...]


def batched(size: int) -> bool:
    if type(size) is not int and isinstance(size, Formula):
        return size.batched
    return size >= BATCH and size % BATCH == 0


@lru_cache(maxsize=4096)
def has_batch(shape: Shape) -> bool:
    return any(map(batched, shape))


def is_free(shape: Shape) -> bool:
    """Whether the shape depends on the batch or on a named size."""
    return has_batch(shape) or is_named(shape)


def is_one(size: int) -> bool:
    """A formula is never taken for 1, although it may be 1 at some sizes."""
    return type(size) is int and size == 1


@lru_cache(maxsize=4096)
def batch_first(shape: Shape) -> bool:
    """Whether the shape is the batch followed by sizes without it, the only kind that the paper knows."""
    return len(shape) > 1 and not is_named(shape[:1]) and shape[0] == BATCH and not has_batch(shape[1:])


def at_batch(size: int, batch: int = 1) -> int:
    """A size or a count at a real batch size, and at the stated values of any named sizes."""
    size = value_of(size)
    while batched(size):
        size = size // BATCH * batch
    return size


def concrete(shape: Shape, batch: int = 1) -> Shape:
    return tuple([at_batch(size, batch) for size in shape])


def axis_text(size: int) -> str:
    if isinstance(size, Formula) or not batched(size):
        return str(size)
    return "B" if size == BATCH else f"{size // BATCH}B"


@lru_cache(maxsize=4096)
def size_text(shape: Shape) -> str:
    """Last axis first, as the paper's width-height-channels. Brackets mean that no batch axis is implied."""
    if batch_first(shape):
        return "-".join(map(str, shape[:0:-1]))
    return "[" + "-".join(map(axis_text, reversed(shape))) + "]"


def require(condition: object, cause: str) -> None:
    if not condition:
        raise ShapeError(cause)


def check_writable(shape: Shape) -> None:
    require(0 not in shape, "a tensor with no values reaches the output")
    limits.check(len(shape), limits.RANK, "axes")
    for size in shape:
        if isinstance(size, Formula) and not size.batched and any(abs(n) >= BATCH // 2 for _, n in size.terms):
            raise ShapeError("an axis mixes the batch size with another size")
        factor = value_of(size) // BATCH if batched(size) else value_of(size)
        require(not batched(factor), "an axis grows with the square of the batch size")
        limits.check(factor, limits.AXIS_SIZE, "values on one axis")


def check_axes(axes: tuple[int, ...], shape: Shape) -> None:
    if len(set(axes)) < len(axes) or any(axis >= len(shape) for axis in axes):
        raise ShapeError(f"{'-'.join(map(str, axes))} does not name distinct axes of a tensor with {len(shape)}")


def check_fixed(sizes: Shape, what: str) -> None:
    if has_batch(sizes):
        raise ShapeError(f"{what} along the batch axis would tie the network to one batch size")


def with_axis(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def broadcast(*shapes: Shape) -> Shape:
    result = shapes[0]
    for shape in shapes:
        if shape is not result and (is_named(shape) or is_named(result)):
            result = _broadcast_named(result, shape)
        elif shape != result:
            left, right = _at_one_rank(result, shape)
            if any(a != b and a != 1 != b for a, b in zip(left, right)):
                raise ShapeError(f"sizes {size_text(result)} and {size_text(shape)} do not broadcast")
            result = tuple(b if a == 1 else a for a, b in zip(left, right))
    return result


def _at_one_rank(first: Shape, second: Shape) -> tuple[Shape, Shape]:
    missing = len(second) - len(first)
    return (1,) * missing + first, (1,) * -missing + second


def _broadcast_named(first: Shape, second: Shape) -> Shape:
    result = []
    for a, b in zip(*_at_one_rank(first, second)):
        if is_one(a) or is_one(b):
            result.append(b if is_one(a) else a)
        elif a == b:
            result.append(simplest(a, b))
        elif a == 1 or b == 1:
            result.append(b if a == 1 else a)
        else:
            raise ShapeError(f"sizes {size_text(first)} and {size_text(second)} do not broadcast")
    return tuple(result)
