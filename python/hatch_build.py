"""Puts the native libraries, the header and the `weir` command into the wheel."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class NativeFiles(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if sys.platform != "linux":
            sys.exit("Weir runs on Linux only")
        if version == "editable":
            sys.exit("Weir has no editable install: run `make python`, and use build/python")
        cargo = os.environ.get("CARGO", "cargo")
        for tool in (cargo, "make", "cc"):
            if not shutil.which(tool):
                sys.exit(f"building Weir needs cargo, make and cc, and {tool} was not found")

        root = Path(self.root)
        # Named outright, since cargo's configuration may send its output elsewhere.
        target = root / os.environ.get("CARGO_TARGET_DIR", "target")
        for crate in ("weir-gpu", "weir-cli"):
            build = [
                cargo,
                "build",
                "--release",
                "--locked",
                "-p",
                crate,
                "--target-dir",
                str(target),
            ]
            subprocess.run(build, cwd=root, check=True)
        # These rules alone: the rest of the Makefile cannot take a space in the checkout's path.
        rules = ["-f", "python/rules.mk", "-f", "forwarder/rules.mk"]
        make = ["make", *rules, "python", "--old-file=lib", "BUILD=build/wheel"]
        subprocess.run([*make, f"LIB_DIR={target}/release"], cwd=root, check=True)

        for folder in ("lib", "include"):
            built = root / "build/wheel/python/weir" / folder
            build_data["force_include"][str(built)] = f"weir/{folder}"
        build_data["shared_scripts"][str(target / "release/weir")] = "weir"
        build_data["pure_python"] = False
        build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_")
