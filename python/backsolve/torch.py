"""A problem's forward model as a differentiable function of PyTorch."""

from typing import Any

import torch

from ._differentiable import Differentiable

__all__ = ["Model"]


def _call(function: Any, *tensors: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(function(*(own.detach().cpu().double().numpy() for own in tensors))).to(tensors[0])


class _Solve(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: torch.Tensor, model: Any) -> torch.Tensor:
        context.model = model
        context.save_for_backward(x)
        context.save_for_forward(x)
        return _call(model.values, x)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, weights: torch.Tensor) -> tuple[torch.Tensor, None]:
        return _call(context.model.pull_back, *context.saved_tensors, weights), None

    @staticmethod
    def jvp(context: Any, direction: torch.Tensor, _: None) -> torch.Tensor:
        return _call(context.model.push_forward, *context.saved_tensors, direction)


class Model(Differentiable):
    __doc__ = Differentiable.__doc__

    def __call__(self, **unknowns: Any) -> torch.Tensor:
        """The value at every reading, with the type and on the device of the first tensor that is given."""
        tensors = [own for own in unknowns.values() if isinstance(own, torch.Tensor) and own.is_floating_point()]
        like = tensors[0] if tensors else torch.empty(0, dtype=torch.float64)
        parts = self._parts(unknowns, lambda own: torch.as_tensor(own, dtype=torch.float64, device="cpu"))
        return _Solve.apply(torch.cat(parts), self._model).to(like)
