import gzip
import tracemalloc

import pytest

from dualsvm.data import limits, sources
from dualsvm.data.training import read_data
from dualsvm.errors import TooLargeError

PAST_A_LIMIT = {
    "highest index": lambda: "1 1:1 2000000000:1\n0 1:2\n",
    "columns": lambda: "1," * limits.MAX_COLUMNS + "1\n",
    "characters": lambda: "x" * (limits.MAX_LINE_LENGTH + 1),
    "different values": lambda: "c,y\n" + "".join(f"w{i % 10_001},{i % 2}\n" for i in range(30_000)),
    "GB": lambda: "c,y\n" + "".join(f"w{i % 10_000},{i % 2}\n" for i in range(50_001)),
}


def peak_while_refusing(path, message):
    tracemalloc.start()
    try:
        with pytest.raises(TooLargeError, match=message):
            read_data(path)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("message", PAST_A_LIMIT)
def test_a_refusal_takes_little_memory(save, message):
    assert peak_while_refusing(save(PAST_A_LIMIT[message]()), message) < 150e6


def test_decompression_stops_at_the_limit_without_keeping_the_content(save, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", 20_000_000)
    monkeypatch.setattr(sources, "_FIRST_READ", 1000)
    megabyte = gzip.compress(b"0" * 1_000_000)
    assert peak_while_refusing(save(megabyte * 21), "larger than the limit") < 2e6
    assert len(sources.read_bytes(save(megabyte * 20))) == 20_000_000
