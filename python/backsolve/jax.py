"""A problem's forward model as a differentiable function of JAX. It works under `jit` and `vmap`."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from ._differentiable import Differentiable

__all__ = ["Model"]


def _call(function: Any, size: int, *arrays: Any) -> Any:
    kind = arrays[0].dtype

    def on_host(*given: Any) -> Any:
        return function(*(np.asarray(own, np.float64) for own in given)).astype(kind)

    if not any(isinstance(own, jax.core.Tracer) for own in arrays):
        return jnp.asarray(on_host(*arrays))
    return jax.pure_callback(on_host, jax.ShapeDtypeStruct((size,), kind), *arrays, vmap_method="sequential")


def _size(x: Any, model: "Model", transposed: bool) -> int:
    return x.shape[0] if transposed else len(model.observed)


def _multiply(x: Any, vector: Any, *, model: "Model", transposed: bool) -> Any:
    function = model._model.pull_back if transposed else model._model.push_forward
    return _call(function, _size(x, model, transposed), x, vector)


def _transposed(weights: Any, x: Any, _: Any, *, model: "Model", transposed: bool) -> tuple[None, Any]:
    return None, _product.bind(x, ad.instantiate_zeros(weights), model=model, transposed=not transposed)


def _batched(arrays: Any, axes: Any, **options: Any) -> tuple[Any, int]:
    count = next(own.shape[axis] for own, axis in zip(arrays, axes, strict=True) if axis is not None)
    rows = [
        jnp.broadcast_to(own, (count, *own.shape)) if axis is None else jnp.moveaxis(own, axis, 0)
        for own, axis in zip(arrays, axes, strict=True)
    ]
    return jax.lax.map(lambda pair: _product.bind(*pair, **options), rows), 0


# The Jacobian at x times a vector. As a primitive it can be transposed, which makes reverse mode one adjoint run.
_product = Primitive("backsolve_jacobian_product")
_product.def_impl(_multiply)
_product.def_abstract_eval(lambda x, _, **options: jax.core.ShapedArray((_size(x, **options),), x.dtype))
mlir.register_lowering(_product, mlir.lower_fun(_multiply, multiple_results=False))
ad.primitive_transposes[_product] = _transposed
batching.primitive_batchers[_product] = _batched


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _solve(model: "Model", x: Any) -> Any:
    return _call(model._model.values, len(model.observed), x)


@_solve.defjvp
def _solve_along(model: "Model", primals: Any, tangents: Any) -> tuple[Any, Any]:
    return _solve(model, *primals), _product.bind(*primals, *tangents, model=model, transposed=False)


class Model(Differentiable):
    __doc__ = Differentiable.__doc__

    def __call__(self, **unknowns: Any) -> jax.Array:
        """The value at every reading. It is computed in double precision, and returned in JAX's default type."""
        return _solve(self, jnp.concatenate(self._parts(unknowns, lambda own: jnp.asarray(own, float))))
