"""What `make dist` builds works outside the checkout, with no Go."""

import hashlib
import subprocess
import sys

from main_job import ROOT, check_main_job, output

REVISION = output("git", "rev-parse", "HEAD", cwd=ROOT)[:12]


def test_checksums(dist):
    listed = dict(reversed(line.split("  ")) for line in (dist / "SHA256SUMS").read_text().splitlines())
    files = [*dist.glob("*.tar.gz"), *dist.glob("*.whl")]
    assert len(files) == 2 and listed == {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in files}


def test_archive(unpacked, tmp_path):
    version = check_main_job(unpacked / "remap", tmp_path, REVISION)
    assert unpacked.name == f"remap-{version['version']}-{version['platform'].replace('/', '-')}"
    assert "Example:" in output(unpacked / "rowmapgen", "--help") and (unpacked / "docs" / "install.md").exists()


def test_wheel(dist, unpacked, tmp_path):
    (wheel,) = dist.glob("*.whl")
    venv = tmp_path / "venv"
    output(sys.executable, "-m", "venv", "--without-pip", venv)
    output(sys.executable, "-m", "pip", "--python", venv / "bin" / "python", "install", "--no-index", wheel)
    version = check_main_job(venv / "bin" / "remap", tmp_path, REVISION)
    assert wheel.name.startswith(f"rowremap-{version['version']}-py3-none-")
    (package,) = venv.glob("lib/*/site-packages/rowremap")
    assert (package / "py.typed").exists()
    assert (package / "bin" / "remap").read_bytes() == (unpacked / "remap").read_bytes()
    without_ray = [venv / "bin" / "python", "-c", "import rowremap; rowremap.recluster('t.lance')"]
    assert "need Ray" in subprocess.run(without_ray, capture_output=True, text=True, cwd=tmp_path).stderr
