"""Record batches, as they are sent, fetched and stored."""

import io
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from kio.records.readers import read_batch
from kio.records.schema import NewRecordBatch, Record
from kio.records.writers import write_batch

_START = struct.Struct(">qiibIhi")
_UNCOUNTED_BYTES = 12


@dataclass(frozen=True)
class Batch:
    first_offset: int
    next_offset: int
    leader_epoch: int
    checksum: int
    """Of all its bytes. The batch's own leaves out its offset and epoch, and would not change with damage."""


def _whole(data: bytes) -> Iterator[bytes]:
    """Kafka may end a response with part of a batch."""
    position = 0
    while len(data) - position >= _START.size:
        end = position + _UNCOUNTED_BYTES + _START.unpack_from(data, position)[1]
        if end > len(data):
            return
        yield data[position:end]
        position = end


def split(data: bytes) -> list[Batch]:
    found = []
    for batch in _whole(data):
        offset, _length, epoch, _magic, _crc, _attributes, last_delta = _START.unpack_from(batch)
        found.append(Batch(offset, offset + last_delta + 1, epoch, zlib.crc32(batch)))
    return found


def stored(partition_directory: Path) -> list[Batch]:
    """What a replica's segments hold. Its broker must have stopped cleanly."""
    return [batch for segment in sorted(partition_directory.glob("*.log")) for batch in split(segment.read_bytes())]


def flip_bit(segment: Path, position: int) -> None:
    content = bytearray(segment.read_bytes())
    content[position] ^= 1
    segment.write_bytes(content)


def values(data: bytes) -> list[str]:
    """Of uncompressed batches. A wrong CRC raises."""
    return [(record.value or b"").decode() for batch in _whole(data) for record in read_batch(batch, 0)[0].records]


def of(*texts: str, producer_id: int = -1, sequence: int = -1, time: datetime | None = None) -> bytes:
    """One batch with these values."""
    common: dict[str, Any] = {"attributes": 0, "timestamp": time or datetime.now(UTC), "key": b"key", "headers": ()}
    records: list[dict[str, Any]] = [{"offset": n, "value": text.encode()} for n, text in enumerate(texts)]
    fields: dict[str, Any] = {
        "producer_id": producer_id,
        "producer_epoch": min(producer_id, 0),
        "base_sequence": sequence,
        "attributes": 0,
        "records": tuple(Record(**common, **record) for record in records),
    }
    output = io.BytesIO()
    write_batch(output, NewRecordBatch(**fields))
    return output.getvalue()
