import json
import os
import random
import struct
import sys

import pyarrow as pa
import pytest

from stepwell_sandbox.wire.values import WireError, pack, unpack
from support.wire_samples import SAMPLES

ROUNDS = int(os.environ.get("STEPWELL_FUZZ_ROUNDS", "40"))


def node(*fields):
    return {"$": list(fields)}


def message(tree, heap=b""):
    text = tree if isinstance(tree, bytes) else json.dumps(tree).encode()
    return b"SWV1" + struct.pack("<Q", len(text)) + text + heap


def array(dtype, shape, heap):
    return message(node("numpy.array", dtype, shape, node("bytearray", len(heap))), heap)


def dtype(text):
    return node("numpy.dtype", text)


def arrow(table, spoil=lambda stream: stream, **options):
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(allow_64bit=True, **options)) as writer:
        writer.write_table(table)
    stream = spoil(sink.getvalue().to_pybytes())
    return message(node("pyarrow.table", node("bytes", len(stream)), []), stream)


def rows(count):
    return node("pandas.range_index", node("range", 0, count, 1), None)


PICKLED_TYPE = pa.field("a", pa.int8(), metadata={"ARROW:extension:name": "arrow.py_extension_type"})
HOSTILE = {
    "nothing": (b"", "valid value"),
    "a buffer past the end": (message(node("bytes", 10**12)), "cut short"),
    "bytes left over": (message(1, b"x"), "left over"),
    "an unknown tag": (message(node("os.system", "x")), "unknown"),
    "a factory that is code": (message(node("defaultdict", "eval")), "eval"),
    "pointers": (array(dtype("|O"), [1], b"\1" * 8), "cannot hold objects"),
    "pointers in a record": (
        array(node("numpy.struct", [["a"]], [dtype("|O")], [0], 8, False), [1], b"\1" * 8),
        "objects",
    ),
    "pointers to text": (array(node("numpy.string", True, []), [1], b"\1" * 16), "objects"),
    "a short array": (array(dtype("<f8"), [1000], b"\0" * 8), "size is wrong"),
    "text that is not Unicode": (array(dtype("<U1"), [1], b"\xff" * 4), "not Unicode"),
    "a huge empty array": (array(dtype("<f8"), [10**15, 0], b""), "declares far more"),
    "a huge index": (message(rows(10**15)), "declares far more"),
    "a column left out": (message(node("pandas.frame", rows(1), rows(1), [], {})), "misplaced"),
    "a zone that is a path": (message(node("zone", "../../canary")), "time zone"),
    "colliding keys": (message(node("set", *(n * sys.hash_info.modulus for n in range(999)))), "same hash"),
    "a huge fraction": (message(node("fraction", node("int", 20_000), 3), b"\1" * 20_000), "at most"),
    "compression": (arrow(pa.table({"a": [0] * 999}), compression="zstd"), "compressed"),
    "an extension type": (arrow(pa.table([[1]], pa.schema([PICKLED_TYPE]))), "extension"),
    "a huge null column": (arrow(pa.table({"a": pa.Array.from_buffers(pa.null(), 10**12, [None])})), "declares far"),
    "invalid Arrow text": (arrow(pa.table({"a": ["marker"]}), lambda s: s.replace(b"marker", b"\xff" * 6)), "UTF8"),
    "an Arrow zone that is a path": (arrow(pa.table({"a": pa.array([1], pa.timestamp("s", "dateutil/x"))})), "zone"),
}


@pytest.mark.parametrize("name", HOSTILE)
def test_hostile_bytes_are_refused(name):
    data, reason = HOSTILE[name]
    with pytest.raises(WireError, match=reason):
        unpack(data)


def test_deep_nesting_is_refused_before_it_is_parsed():
    with pytest.raises(WireError, match="nested more than"):
        unpack(message(b'["\\"]]]",' + b"[" * 10**6))
    assert unpack(pack(['"' + "[" * 999, "\\", "{" * 999])) == ['"' + "[" * 999, "\\", "{" * 999]


def lists_in(tree):
    if isinstance(tree, list):
        yield tree
    for item in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from lists_in(item)


def with_other_field(data, chance):
    end = 12 + struct.unpack_from("<Q", data, 4)[0]
    tree = json.loads(data[12:end].decode("utf-8", "surrogatepass"))
    places = list(filter(None, lists_in(tree)))
    odd = [-1, 0, 2**62, "", "O", None, [], {}, 1.5, node("range", 0, 10**12, 1), rows(5)]
    other = chance.choice(odd) if chance.random() < 0.6 else chance.choice(chance.choice(places))
    place = chance.choice(places)
    place[chance.randrange(len(place))] = json.loads(json.dumps(other))
    return message(tree, data[end:])


def with_other_bytes(data, chance):
    spoiled = bytearray(data)
    for _ in range(chance.randint(1, 3)):
        spoiled[chance.randrange(len(data))] = chance.choice([0, 1, 0x7F, 0xFF, *b"0189", chance.randrange(256)])
    return spoiled


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", SAMPLES)
def test_damaged_messages_give_a_value_or_a_wire_error(name):
    data, chance, refused = pack(SAMPLES[name]), random.Random(name), 0
    for _ in range(ROUNDS):
        try:
            unpack(chance.choice([with_other_field, with_other_bytes])(data, chance))
        except WireError:
            refused += 1
    assert refused
