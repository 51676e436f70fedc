"""Our messages against the .proto files of the published lance-table crate."""

import os
import struct
from pathlib import Path

import grpc_tools
import lance
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.unknown_fields import UnknownFieldSet
from grpc_tools import protoc

from support import LANCE, ROOT, Recluster, make_table, remap

# The crate is that of Lance 14.
NEW_IN_LANCE_15 = {"DataFile.file_metadata_size_bytes", "DeletionFile.path", "DeletionFile.inline"}


def compile_protos(folder, pattern, out):
    names = [str(p.relative_to(folder)) for p in folder.glob(pattern)]
    standard = Path(grpc_tools.__file__).parent / "_proto"
    assert protoc.main(["", f"-I{folder}", f"-I{standard}", "--include_imports", f"-o{out}", *names]) == 0
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString(out.read_bytes()).file:
        pool.Add(file)
    return pool


@pytest.fixture(scope="module")
def crate(tmp_path_factory):
    return compile_protos(Path(os.environ["LANCE_PROTOS"]), "*.proto", tmp_path_factory.mktemp("crate") / "set")


def wire_type(field):
    return {field.TYPE_ENUM: field.TYPE_INT32}.get(field.type, field.type), field.is_repeated


def compare(ours, theirs, missing, seen):
    if (ours.full_name, theirs.full_name) in seen:
        return
    seen.add((ours.full_name, theirs.full_name))
    for field in ours.fields:
        other = theirs.fields_by_number.get(field.number)
        if other is None:
            missing.add(field.full_name)
        elif field.full_name != "remap.lance.ReuseDetails.inline":  # kept as bytes on purpose
            assert wire_type(field) == wire_type(other), field.full_name
            assert field.has_presence == other.has_presence, field.full_name
            if field.message_type:
                compare(field.message_type, other.message_type, missing, seen)


def test_our_fields_are_the_crates(crate, tmp_path):
    ours = compile_protos(ROOT / "internal/lance/pb/proto", "remap/*.proto", tmp_path / "set")
    missing = set()
    for own, theirs in {
        "Manifest": "table.Manifest",
        "IndexSection": "table.IndexSection",
        "Transaction": "table.Transaction",
        "ReuseDetails": "table.FragmentReuseIndexDetails",
        "ReuseContent": "table.FragmentReuseIndexDetails.InlineContent",
        "MemWalDetails": "table.MemWalIndexDetails",
        "RowIdSequence": "table.RowIdSequence",
        "RowVersionSequence": "table.RowDatasetVersionSequence",
        "FileDescriptor": "file.FileDescriptor",
        "ColumnMetadata": "file.v2.ColumnMetadata",
        "ArrayEncoding": "encodings.ArrayEncoding",
        "PageLayout": "encodings21.PageLayout",
    }.items():
        find = ours.FindMessageTypeByName(f"remap.lance.{own}"), crate.FindMessageTypeByName(f"lance.{theirs}")
        compare(*find, missing, set())
    # No crate has the actions. Once one does, this fails, and they get compared too.
    expected = {"Transaction.composite_operation", "EncodedU64Array.Offsets.base", *NEW_IN_LANCE_15}
    assert {name.removeprefix("remap.lance.") for name in missing} == expected


def decode(crate, name, data):
    return message_factory.GetMessageClass(crate.FindMessageTypeByName(f"lance.table.{name}")).FromString(data)


def decode_known(crate, name, data):
    message = decode(crate, name, data)
    size = message.ByteSize()
    message.DiscardUnknownFields()
    assert message.ByteSize() == size, f"{name} has fields that the crate does not know"
    return message


def test_the_crate_decodes_our_plan(crate, tmp_path, path):
    ds = make_table(path)
    report = remap("coverage", path, "--map", Recluster(ds).map, "-o", tmp_path / "plan")
    plan = decode(crate, "Transaction", (tmp_path / "plan").read_bytes())
    assert (plan.read_version, plan.uuid) == (ds.version, report["plan"]["uuid"])

    def fields(data, number):
        return [f.data for f in UnknownFieldSet(decode(crate, "RowLineageColumn", data)) if f.field_number == number]

    (operation,) = [f.data for f in UnknownFieldSet(plan) if f.field_number == 116]
    (adjust,) = fields(fields(fields(operation, 1)[0], 2)[0], 16)
    assert decode_known(crate, "UUID", fields(adjust, 1)[0]).uuid.hex() == report["adjustments"][0]["uuid"].replace(
        "-", ""
    )
    assert [fields(ref, 2) for ref in fields(adjust, 2)] == [[0], [1], [2]]  # local references
    assert (fields(adjust, 3), fields(adjust, 4)) == ([bytes([0, 1, 2, 3])], [b"btree"])
    assert [fields(ref, 1) for ref in fields(adjust, 5)] == [[10]]  # field 5, zigzag-encoded


def test_the_crate_decodes_our_commit(crate, path):
    Recluster(make_table(path)).publish()
    data = min(Path(path, "_versions").glob("*.manifest")).read_bytes()

    def section(position):
        return data[position + 4 :][: struct.unpack_from("<I", data, position)[0]]

    manifest = decode_known(crate, "Manifest", section(struct.unpack("<Q", data[-16:-8])[0]))
    history = decode_known(crate, "IndexSection", section(manifest.index_section)).indices[-1]
    (transition,) = decode_known(crate, "FragmentReuseIndexDetails", history.index_details.value).inline.transitions
    record = decode_known(crate, "Transaction", Path(path, "_transactions", manifest.transaction_file).read_bytes())
    assert (
        [d.id for d in transition.destinations] == [f.id for f in record.rewrite.groups[0].new_fragments] == [4, 5, 6]
    )
    assert manifest.reader_feature_flags == manifest.writer_feature_flags == 1024


@pytest.mark.parametrize("extra", [[], ["--defer"]], ids=["eager", "deferred"])
def test_lance_15_decodes_our_actions(path, extra):
    """It knows the operation only if each action is valid to it. Python has no class for either outcome."""
    version = Recluster(make_table(path)).publish_eagerly("--transaction", "v2", *extra)["version"]
    with pytest.raises(Exception, match="CompositeOperation" if LANCE >= 15 else "Unknown|operation"):
        lance.dataset(path).read_transaction(version)
