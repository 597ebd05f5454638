"""Thrift's compact protocol, in which Parquet writes its page headers and its footer."""

from io import BytesIO
from typing import Any

TRUE, FALSE, BYTE, I16, I32, I64, DOUBLE, BINARY, LIST, SET, MAP, STRUCT = range(1, 13)

Struct = dict[int, tuple[int, Any]]
"""The type and value of each field, by its number. The value of a list is its items' type, and the items."""

_LONG_LIST = 15  # from this length, the length follows the list's first byte and is not inside it
_LONGEST_STEP = 15  # likewise for the step from one field's number to the next


def varint(number: int) -> bytes:
    """Return a number that is not negative as seven bits a byte, the lowest first."""
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def encode(struct: Struct) -> bytes:
    encoded = bytearray()
    previous = 0
    for number, (kind, value) in sorted(struct.items()):
        if number - previous <= _LONGEST_STEP:
            encoded.append((number - previous) << 4 | kind)
        else:
            encoded += bytes([kind]) + _encode_value(I16, number)
        if kind not in (TRUE, FALSE):  # a boolean field's type is its value
            encoded += _encode_value(kind, value)
        previous = number
    return bytes(encoded) + b"\0"


def decode(stream: BytesIO) -> Struct:
    struct: Struct = {}
    number = 0
    while header := stream.read(1)[0]:
        step, kind = divmod(header, 16)
        number = number + step if step else _decode_value(I16, stream)
        struct[number] = kind, None if kind in (TRUE, FALSE) else _decode_value(kind, stream)
    return struct


def _encode_value(kind: int, value: Any) -> bytes:
    if kind in (I16, I32, I64):
        return varint(value << 1 ^ value >> 63)
    if kind == STRUCT:
        return encode(value)
    if kind == BINARY:
        return varint(len(value)) + value
    if kind == LIST:
        item_kind, items = value
        header = bytes([min(len(items), _LONG_LIST) << 4 | item_kind])
        length = varint(len(items)) if len(items) >= _LONG_LIST else b""
        return b"".join([header, length, *(_encode_value(item_kind, item) for item in items)])
    return value


def _decode_value(kind: int, stream: BytesIO) -> Any:
    if kind in (I16, I32, I64):
        zigzag = _read_varint(stream)
        return zigzag >> 1 ^ -(zigzag & 1)
    if kind == STRUCT:
        return decode(stream)
    if kind == BINARY:
        return stream.read(_read_varint(stream))
    if kind == LIST:
        length, item_kind = divmod(stream.read(1)[0], 16)
        length = _read_varint(stream) if length == _LONG_LIST else length
        return item_kind, [_decode_value(item_kind, stream) for _ in range(length)]
    if kind in (SET, MAP):
        raise ValueError("Parquet's metadata has no sets or maps")
    return stream.read(8 if kind == DOUBLE else 1)  # these are only ever written back, so they stay bytes


def _read_varint(stream: BytesIO) -> int:
    number = 0
    shift = 0
    while (byte := stream.read(1)[0]) > 0x7F:
        number |= (byte & 0x7F) << shift
        shift += 7
    return number | byte << shift
