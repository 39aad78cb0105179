"""The form in which a result whose size depends on data leaves a traced program."""

from __future__ import annotations

from dataclasses import dataclass

import jax
import numpy as np

from paddlejax._core.errors import InvalidArgument, OutOfRange


@jax.tree_util.register_dataclass
@dataclass
class Padded:
    """A result whose size depends on the data. `np.asarray` gives it without the padding.

    `sizes` has the true size of each axis of `array`, and the padding is zeros. They are -1 if the run failed. Under
    `vmap` both get a leading axis, and `result[n]` is one item's.
    """

    array: jax.Array
    sizes: jax.Array

    @property
    def length(self) -> jax.Array:
        """The true size of the first axis."""
        return self.sizes[..., 0]

    def __getitem__(self, index: int) -> Padded:
        if self.sizes.ndim < 2:
            raise TypeError("only a batch of padded results has items; take `np.asarray` of one, or its `array`")
        if not -len(self.sizes) <= index < len(self.sizes):
            raise IndexError(f"the batch has {len(self.sizes)} results, so none is number {index}")
        return Padded(self.array[index], self.sizes[index])

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        array, sizes = np.asarray(self.array), np.asarray(self.sizes)
        if (sizes < 0).any():
            raise OutOfRange(
                "a size or a loop went past its bound, which `load_program(..., bound=N)` sets, or the input is bad."
                " Calling the program itself tells which"
            )
        if len(rows := np.unique(sizes.reshape(-1, sizes.shape[-1]), axis=0)) > 1:
            raise InvalidArgument("the results of this batch differ in size, so take `np.asarray` of each")
        ends = rows[0] if array.ndim >= sizes.ndim else ()  # A 0-D result has one size, for failures.
        return np.array(array[(*[slice(None)] * (sizes.ndim - 1), *map(slice, ends))], dtype)
