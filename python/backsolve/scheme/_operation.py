"""Operations that users supply, with their own derivatives."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import _native
from .._errors import InputError
from ._array import Array, numbers
from ._objective import Check

Shape = tuple[int, ...]


class Operation:
    """A Python function as a step of a scheme. Give `derivative` if it acts entry by entry, and else `pull_back`.

    Args:
        function: From NumPy arrays to one array.
        derivative: From the same inputs to the derivative in each, entry by entry.
        pull_back: From `(weights, output, *inputs)` to the gradient of `sum(weights * output)` in each input.
        push_forward: From `(directions, output, *inputs)` to the change of the output. Without it, a Jacobian takes
            one `pull_back` for each entry of the output.
        shape: That of the output; by default the first input's.
        name: What messages call it; by default the function's name.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        derivative: Callable[..., Any] | None = None,
        pull_back: Callable[..., Any] | None = None,
        push_forward: Callable[..., Any] | None = None,
        shape: int | Shape | None = None,
        name: str | None = None,
    ) -> None:
        if (derivative is None) == (pull_back is None):
            raise InputError("an operation needs either `derivative` or `pull_back`")
        self._function, self._derivative, self._pull_back = function, derivative, pull_back
        self._push_forward = push_forward
        self._shape = None if shape is None else np.broadcast_shapes(shape)
        self._name = name or str(getattr(function, "__name__", "operation"))

    def __call__(self, *inputs: Any) -> Any:
        """Records the operation; on known values alone, it computes it."""
        own = next((value for value in inputs if isinstance(value, Array)), None)
        if own is None:
            return self._function(*inputs)
        arrays = self._spread([own._on(value) for value in inputs])
        operation, shape = self._bound([array.shape for array in arrays])
        return own._made(own._tape.custom(operation, [array._node for array in arrays], shape))

    def check(self, *inputs: Any) -> Check:
        """Compares its derivatives with differences, at these inputs."""
        arrays = self._spread([numbers(value) for value in inputs])
        operation, shape = self._bound([array.shape for array in arrays])
        return Check(*operation.check([array.ravel() for array in arrays], int(np.prod(shape))))

    def _spread(self, arrays: list[Any]) -> list[Any]:
        if self._derivative is None:
            return arrays
        shape = np.broadcast_shapes(*(array.shape for array in arrays))
        return [array if array.shape == shape else np.broadcast_to(array, shape) for array in arrays]

    def _bound(self, shapes: list[Shape]) -> tuple[_native.Operation, Shape]:
        """The operation on flat arrays, for inputs of these shapes, and the shape of its output."""
        out, count = shapes[0] if self._shape is None else self._shape, len(shapes)

        def shaped(flat: Sequence[Any], wanted: list[Shape]) -> list[Any]:
            return [own.reshape(shape) for own, shape in zip(flat, wanted, strict=True)]

        def each(given: Any) -> Sequence[Any]:
            return given if isinstance(given, tuple) or count > 1 else [given]

        def flat(results: Sequence[Any], wanted: list[Shape], what: str) -> list[Any]:
            found = [np.shape(own) for own in results]
            if found != wanted:
                raise ValueError(f"{what} has the shapes {found}, not {wanted}")
            return [numbers(own).ravel() for own in results]

        def evaluate(given: list[Any]) -> list[Any]:
            return flat([self._function(*shaped(given, shapes))], [out], "its result")

        def pull_back(given: list[Any]) -> list[Any]:
            weights, output, *inputs = shaped(given, [out, out, *shapes])
            if self._derivative is not None:
                return flat([weights * slope for slope in each(self._derivative(*inputs))], shapes, "its derivative")
            assert self._pull_back is not None
            return flat(each(self._pull_back(weights, output, *inputs)), shapes, "its gradient")

        def push_forward(given: list[Any]) -> list[Any]:
            assert self._push_forward is not None
            arrays = shaped(given, [*shapes, out, *shapes])
            return flat([self._push_forward(arrays[:count], *arrays[count:])], [out], "its directional derivative")

        forward = push_forward if self._push_forward else None
        return _native.Operation(self._name, evaluate, pull_back, forward, self._derivative is not None), out
