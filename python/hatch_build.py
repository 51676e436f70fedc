"""Puts the remap binary in the wheel: the one that REMAP_BINARY names, or else a new one for this machine."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# A static binary suits every C library. Go 1.26 needs macOS 12.
TAGS = {
    "linux/amd64": "manylinux_2_17_x86_64.musllinux_1_1_x86_64",
    "linux/arm64": "manylinux_2_17_aarch64.musllinux_1_1_aarch64",
    "darwin/amd64": "macosx_12_0_x86_64",
    "darwin/arm64": "macosx_12_0_arm64",
}


def platform_tag(go: str, binary: str) -> str:
    """Asks the binary what it was built for, so that the tag cannot differ."""
    described = subprocess.check_output([go, "version", "-m", binary], text=True)
    settings = dict(re.findall(r"^\tbuild\t(\w+)=(.*)$", described, re.MULTILINE))
    platform = f"{settings.get('GOOS')}/{settings.get('GOARCH')}"
    if platform not in TAGS or settings.get("CGO_ENABLED") != "0":
        raise RuntimeError(f"{binary} is not a build without cgo for one of {', '.join(TAGS)}")
    return TAGS[platform]


class BinaryHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        go = shutil.which(os.environ.get("GO", "go"))
        if go is None:
            raise RuntimeError("building the wheel needs Go on the PATH; the wheels of `make dist` do not")
        if version == "editable":
            raise RuntimeError("an editable install would lack the binary; install without -e")
        self.scratch = tempfile.TemporaryDirectory()
        binary = os.environ.get("REMAP_BINARY")
        if not binary:
            binary = os.path.join(self.scratch.name, "remap")
            build = [go, "build", "-trimpath", "-ldflags=-s -w", "-o", binary, "./cmd/remap"]
            subprocess.check_call(build, cwd=Path(self.root).parent, env=os.environ | {"CGO_ENABLED": "0"})
        build_data["force_include"][binary] = "rowremap/bin/remap"
        build_data.update(pure_python=False, tag=f"py3-none-{platform_tag(go, binary)}")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()
