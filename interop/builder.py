"""Stock Lance as the builder of a segment on a pinned version."""

import runpy
from pathlib import Path

import lance
import numpy as np

from support import ROOT, SCALAR, VECTOR, remap, run

SCRIPT = ROOT / "examples" / "rebuild_index.py"
to_json = runpy.run_path(SCRIPT)["to_json"]
CENTROIDS = np.random.default_rng(1).random((4, 16), dtype="f4")


class Builder:
    def __init__(self, path, name, fragments=None, centroids=CENTROIDS):
        pin = remap("pin", "add", path, "--ttl", "1h")
        self.path, self.pin, ds = path, pin["id"], lance.dataset(path, version=pin["source_version"])
        fragments = fragments or [fragment.fragment_id for fragment in ds.get_fragments()]
        options = {"name": name, "fragment_ids": fragments, "replace": True}
        if name in VECTOR:
            options |= VECTOR[name] | {"num_partitions": 4, "ivf_centroids": centroids}
            self.segment = ds.create_index_uncommitted("vec", name.upper(), **options)
        elif name == "inverted":
            self.segment = ds.create_index_uncommitted("text", "INVERTED", **options)
            ds.merge_index_metadata(self.segment.uuid, "INVERTED")
        else:
            self.segment = ds.create_index_uncommitted(*SCALAR[name][:2], **options)
        self.file = Path(path).parent / f"{self.segment.uuid}.json"
        self.file.write_text(to_json(self.segment))

    def adopt(self, *extra, code=0):
        return run("remap", "indexes", self.path, "--adopt", self.file, "--release", self.pin, *extra, code=code)
