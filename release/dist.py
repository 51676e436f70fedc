"""Builds an archive and a wheel for each platform, and their checksums. One commit always gives the same bytes."""

import argparse
import gzip
import hashlib
import io
import os
import subprocess
import tarfile
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).resolve().parent.parent
GO = os.environ.get("GO", "go")
# Settings of the builder's own would change the binaries, or the processors that they run on.
GOFLAGS = "-trimpath -tags=disable_grpc_modules,grpcnotrace,arrow_json_stdlib -gcflags=all=-dwarf=false"
BUILD_SETTINGS = {"CGO_ENABLED": "0", "GOFLAGS": GOFLAGS, "GOAMD64": "v1", "GOARM64": "v8.0", "GOWORK": "off"}


def git(*args: str) -> str:
    return subprocess.check_output(["git", *args], cwd=ROOT, text=True).strip()


def revision() -> str:
    return git("rev-parse", "HEAD")[:12] + ("-modified" if git("status", "--porcelain") else "")


def build_binaries(platform: str, into: Path) -> None:
    system, processor = platform.split("-")
    flags = f"-ldflags=-s -w -X github.com/rowremap/remap/internal/cli.revision={revision()}"
    subprocess.check_call(
        [GO, "build", "-buildvcs=false", flags, "-o", f"{into}/", "./cmd/..."],
        cwd=ROOT,
        env=os.environ | BUILD_SETTINGS | {"GOOS": system, "GOARCH": processor},
    )


def write_archive(path: Path, binaries: Path, time: int) -> None:
    members = [(binary.name, binary, 0o755) for binary in sorted(binaries.iterdir())]
    members += [(name, ROOT / name, 0o644) for name in git("ls-files", "README.md", "docs").splitlines()]
    with gzip.GzipFile(path, "wb", compresslevel=6, mtime=time) as out, tarfile.open(fileobj=out, mode="w") as archive:
        for name, source, mode in members:
            data, member = source.read_bytes(), tarfile.TarInfo(f"{path.name.removesuffix('.tar.gz')}/{name}")
            member.size, member.mode, member.mtime = len(data), mode, time
            archive.addfile(member, io.BytesIO(data))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the folder for the files")
    parser.add_argument("platforms", nargs="+", help="such as linux-amd64")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    sums = args.out / "SHA256SUMS"
    sums.unlink(missing_ok=True)
    time = int(os.environ.setdefault("SOURCE_DATE_EPOCH", git("log", "-1", "--format=%ct")))
    made = []
    for platform in args.platforms:
        with tempfile.TemporaryDirectory() as binaries, ThreadPoolExecutor() as pool:
            build_binaries(platform, Path(binaries))
            os.environ["REMAP_BINARY"] = f"{binaries}/remap"
            builder = WheelBuilder(str(ROOT / "python"))
            archive = args.out / f"remap-{builder.metadata.version}-{platform}.tar.gz"
            writing = pool.submit(write_archive, archive, Path(binaries), time)
            made += [archive, *map(Path, builder.build(directory=str(args.out), versions=["standard"]))]
            writing.result()
    # Last, so that a folder with checksums is complete.
    sums.write_text("".join(f"{hashlib.sha256(file.read_bytes()).hexdigest()}  {file.name}\n" for file in sorted(made)))
    print(sums.read_text(), end="")


if __name__ == "__main__":
    main()
