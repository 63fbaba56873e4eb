"""Under sim/run, starts CuPy's stand-in just before a program imports CuPy."""

import sys


class _BeforeCupy:
    def find_spec(self, name: str, *_: object) -> None:
        if name == "cupy":
            sys.meta_path.remove(self)
            import cupy_stand_in
            import simulator

            cupy_stand_in.start(simulator.Simulator())


sys.meta_path.insert(0, _BeforeCupy())
