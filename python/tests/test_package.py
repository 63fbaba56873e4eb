import importlib.metadata
import shutil
import sysconfig
from pathlib import Path

from support import ROOT, environment, python, run

import weir


def test_the_command_is_installed_and_of_the_same_version():
    command = Path(sysconfig.get_path("scripts"), "weir")
    assert weir.__version__ == importlib.metadata.version("weir-gpu")
    assert weir.__version__ in run([command, "--version"], {}).stdout
    run([command, "doctor"], environment())


def test_importing_loads_no_other_library_and_no_driver():
    source = """
        import sys, weir
        assert not {"numpy", "torch", "cupy", "rmm"} & set(sys.modules)
        assert "libcuda" not in open("/proc/self/maps").read()
    """
    python(source, gpu="driver")


def test_the_source_folder_says_what_it_lacks():
    assert "pip install ." in python("import weir", status=1, PYTHONPATH=ROOT / "python").stderr


def test_a_copy_of_the_library_that_c_code_loaded_is_the_one_in_use(tmp_path):
    copy = shutil.copy(Path(weir.__file__).with_name("lib") / "libweir.so", tmp_path)
    python(f"""
        import ctypes
        library = ctypes.CDLL({copy!r})
        import weir
        pool = weir.Pool("host")
        tensor = pool.empty(1)
        assert library.weir_block_query(ctypes.c_void_p(tensor.ptr), bytes(16), 16) == 0
        del tensor
        assert pool.stats().live_blocks == 0
    """)
