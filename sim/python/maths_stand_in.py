"""A stand-in for cuBLAS, cuDNN, NCCL and the like, in which every function does nothing.

Those libraries need a card, and take gigabytes. Run as a script, this puts the stand-in in their
place, so that a PyTorch installed with `--no-deps` can be imported.
"""

import importlib.util
import re
import subprocess
from collections import defaultdict
from pathlib import Path

FAMILIES = "(?i:cublas|cudnn|cufft|cufile|curand|cusolver|cusparse|nccl|nvrtc|nvshmem)"


def pytorchs_folder() -> Path:
    torch = importlib.util.find_spec("torch")
    if not torch or not torch.origin:
        raise ModuleNotFoundError("PyTorch is not installed")
    return Path(torch.origin).parent


def read_pytorchs_libraries(*command: str) -> str:
    libraries = list(pytorchs_folder().glob("lib/*.so"))
    return subprocess.run([*command, *libraries], capture_output=True, text=True, check=True).stdout


def build(folder: Path) -> Path:
    undefined = read_pytorchs_libraries("nm", "--dynamic", "--undefined-only")
    by_version = defaultdict[str, set[str]](set)
    for name, version in re.findall(rf" U ({FAMILIES}\w+)(?:@(\S+))?$", undefined, re.M):
        by_version[version].add(name)
    names = sorted(set[str]().union(*by_version.values()))
    source = "".join(f"int {name}(void) {{ return 0; }}\n" for name in names)

    script, library = Path(folder, "maths_stand_in.map"), Path(folder, "maths_stand_in.so")
    script.write_text(
        "".join(f"{key} {{ {'; '.join(group)}; }};\n" for key, group in by_version.items() if key)
    )
    command = ["cc", "-shared", "-fPIC", f"-Wl,--version-script={script}", "-xc", "-"]
    subprocess.run([*command, "-o", library], input=source, text=True, check=True)
    return library


if __name__ == "__main__":
    stand_in = build(pytorchs_folder().parent / "nvidia/cu13/lib")
    needed = read_pytorchs_libraries("readelf", "--dynamic")
    for file in set(re.findall(rf"\[(lib{FAMILIES}[\w.]*)\]", needed)):
        stand_in.with_name(file).symlink_to(stand_in.name)
