"""Just enough of RFC 6455 to echo frames."""

import base64
import hashlib
from io import BufferedIOBase

GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
CLOSE, PING, PONG = 0x8, 0x9, 0xA
FINAL = 0x80
MAX_FRAME_BYTES = 1 << 20


def accept_key(key: str) -> str:
    return base64.b64encode(hashlib.sha1((key + GUID).encode()).digest()).decode()


def echo(reader: BufferedIOBase, writer: BufferedIOBase) -> None:
    """Sends every frame back until the peer closes or leaves."""
    while frame := _read_frame(reader):
        first, payload = frame
        opcode = first & 0x0F
        if opcode != PONG:
            writer.write(_frame(FINAL | PONG if opcode == PING else first, payload))
        if opcode == CLOSE:
            return


def _read_frame(reader: BufferedIOBase) -> tuple[int, bytes] | None:
    head = reader.read(2)
    if len(head) < 2 or not head[1] & 0x80:  # a client must mask its frames
        return None
    length = head[1] & 0x7F
    if length >= 126:
        length = int.from_bytes(reader.read(2 if length == 126 else 8), "big")
    if length > MAX_FRAME_BYTES:
        return None
    mask, masked = reader.read(4), reader.read(length)
    if len(mask) < 4 or len(masked) < length:
        return None
    return head[0], bytes(byte ^ mask[i % 4] for i, byte in enumerate(masked))


def _frame(first: int, payload: bytes) -> bytes:
    length = len(payload)
    if length < 126:
        return bytes([first, length]) + payload
    marker, width = (126, 2) if length < 1 << 16 else (127, 8)
    return bytes([first, marker]) + length.to_bytes(width, "big") + payload
