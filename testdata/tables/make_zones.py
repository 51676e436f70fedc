"""Writes zones14.lance. It needs pylance 14, whose index versions Lance 15 no longer writes."""

from datetime import timedelta

import lance
import numpy as np
import pyarrow as pa

ids = np.arange(40)
values = np.where(ids % 9 == 0, np.nan, ids / 2)
data = pa.table({"id": ids, "key": ids % 7, "value": pa.array(values, mask=ids % 11 == 5), "cat": ids % 3})
ds = lance.write_dataset(data, "zones14.lance", max_rows_per_file=20, enable_stable_row_ids=True)
ds.create_scalar_index("value", "ZONEMAP", name="zonemap")
ds.create_scalar_index("cat", "BITMAP", name="bitmap")
ds.cleanup_old_versions(timedelta(0))
