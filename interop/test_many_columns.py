"""The metadata of many columns counts in the estimate of memory."""

import lance
import numpy as np
import pyarrow as pa

from support import remap


def test_columns_whose_metadata_passes_the_budget_are_named_before_the_job_runs(path):
    keys = np.arange(64)[::-1]
    lance.write_dataset(pa.table({f"c{i}": keys for i in range(9000)}), path)

    def warnings(target_rows, memory):
        flags = ["--by", "c0", "--target-rows", target_rows, "--memory", memory, "--threads", 2]
        return " ".join(remap("recluster", path, *flags, "--dry-run")["warnings"])

    assert "metadata of its columns" in warnings(4, "128MiB")
    assert "--memory" not in warnings(32, "128MiB")
    assert "--memory" not in warnings(4, "512MiB")
