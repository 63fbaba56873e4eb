"""Runs a measuring program in a controlled environment."""

import json
import os
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .peers import Workshop
from .results import Json

# Settings that lie around in the caller's environment must not change a contender or the card.
SETTINGS = ("PYTORCH_", "RMM_", "WEIR_", "SIMCUDA_")


@dataclass(frozen=True)
class Launcher:
    """Starts programs on the workshop's driver, with one build of Weir."""

    workshop: Workshop
    weir: Path

    def tool(self, name: str) -> Path:
        return self.workshop.program(self.workshop.build / name)

    def run(self, command: Sequence[str | Path], settings: dict[str, str] | None = None) -> Json:
        """The program's JSON, or an "error" entry."""
        env = {key: value for key, value in os.environ.items() if not key.startswith(SETTINGS)}
        search = [*map(str, self.workshop.library_path), env.get("LD_LIBRARY_PATH", "")]
        env["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, search))
        env.update(settings or {}, WEIR_LIB=str(self.weir))
        done = subprocess.run(command, env=env, capture_output=True, check=False)
        complaint = done.stderr.decode(errors="replace").strip()[:500]
        if done.returncode:
            return {"error": complaint or f"exit status {done.returncode}"}
        result: Json = json.loads(done.stdout)
        return {**result, "stderr": complaint} if complaint else result
