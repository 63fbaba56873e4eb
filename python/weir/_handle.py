"""What pools, tensors and profilers have in common."""

from typing import NoReturn


class Uncopyable:
    """An object around a native handle, which would mean nothing in a copy or another process."""

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"a weir.{type(self).__name__} cannot be copied or pickled")
