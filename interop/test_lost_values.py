"""No stored value is ever replaced by a null: a column is copied, known to be dropped, or stops the job."""

import lance
import pyarrow as pa
import pytest
from support import LANCE, files, run

PAYLOADS = [bytes([i]) * 100_000 for i in range(4)]


def hinted_blobs():
    return pa.field("image", pa.large_binary(), metadata={"lance-encoding:blob": "true"}), pa.array(
        PAYLOADS, pa.large_binary()
    )


def blobs():
    return lance.blob_field("image"), lance.blob_array(PAYLOADS)


def listed_blobs():
    kind = pa.list_(lance.blob_field("item"))
    return pa.field("image", kind), pa.ListArray.from_arrays(range(5), lance.blob_array(PAYLOADS), type=kind)


def member_blobs():
    members = [pa.field("n", pa.int64()), lance.blob_field("bytes")]
    values = pa.StructArray.from_arrays([pa.array(range(4)), lance.blob_array(PAYLOADS)], fields=members)
    return pa.field("image", values.type), values


def write_blobs(path, make, version="2.2"):
    field, values = make()
    table = pa.table([pa.array(range(4)), values], schema=pa.schema([("id", pa.int64()), field]))
    return lance.write_dataset(table, path, max_rows_per_file=2, data_storage_version=version)


BLOBS = [(hinted_blobs, "2.0"), (hinted_blobs, "2.1"), (blobs, "2.2"), (listed_blobs, "2.2"), (member_blobs, "2.2")]
if LANCE >= 14:
    BLOBS.append((hinted_blobs, "2.2"))


@pytest.mark.parametrize(("make", "version"), BLOBS)
def test_a_table_with_blobs_is_refused_untouched(path, make, version):
    write_blobs(path, make, version)
    before = files(path)
    assert 'column "image": blob columns are not supported' in run("remap", "recluster", path, code=4).stderr
    assert files(path) == before
