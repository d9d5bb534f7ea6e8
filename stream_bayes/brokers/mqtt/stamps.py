"""What packet ids tell: which messages came before, and that some never came."""

import struct
import zlib

from stream_bayes.brokers.mqtt.journal import Message

# The messages that may be unacknowledged. Twice this fits in the 65,535 packet ids, so the id of a
# message that is sent again cannot be mistaken for that of a new one.
WINDOW = 30_000
_IDS = 65_535
_IN_SEQUENCE = 100  # ids in a row, before a broker is taken to number its packets so
_STAMP = struct.Struct("<HI")  # a message's packet id and checksum


class Stamps:
    """The stamps of a session's latest messages."""

    def __init__(self, stored: bytes = b"") -> None:
        self._latest = bytearray(stored)
        self._last_id = self._in_a_row = self.skipped = 0
        self._reuses_ids = False
        for packet_id, _ in _STAMP.iter_unpack(stored):
            self._follow(packet_id)
        self.skipped = 0  # ids passed over, as Mosquitto's are for what its full queue drops
        starts = range(0, len(stored), _STAMP.size)
        self._earlier = {stored[start : start + _STAMP.size] for start in starts}

    def stored(self) -> bytes:
        del self._latest[: -WINDOW * _STAMP.size]
        return bytes(self._latest)

    def is_new(self, message: Message) -> bool:
        """False if an earlier connection brought it."""
        if message.packet_id:
            stamp = _STAMP.pack(message.packet_id, zlib.crc32(message.payload))
            if message.is_resent and stamp in self._earlier:
                return False
            self._latest += stamp
            self._follow(message.packet_id)
        return True

    def _follow(self, packet_id: int) -> None:
        step = (packet_id - self._last_id) % _IDS if self._last_id else 1
        self._last_id = packet_id
        if not 0 < step < WINDOW:
            self._reuses_ids = True
        elif self._in_a_row < _IN_SEQUENCE:
            self._in_a_row = self._in_a_row + 1 if step == 1 else 0
        elif not self._reuses_ids:
            self.skipped += step - 1
