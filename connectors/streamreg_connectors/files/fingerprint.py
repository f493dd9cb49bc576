"""Checksums of all the content that has been read of a file."""

from isal.isal_zlib import adler32, crc32

from streamreg_connectors.files.content import Content
from streamreg_connectors.files.entry import Checksums, Entry

_BLOCK_BYTES = 1 << 20


class Fingerprint:
    """The CRC-32 and Adler-32 of the first `offset` bytes. Unlike a digest, these can be continued from a checkpoint.

    `marks` are the CRCs at `first`, twice that, and so on, so that a comparison stops soon after files differ.
    `first` is the end of the first record, since files that merely share a header have nothing in common.
    """

    def __init__(self, first: int = 0) -> None:
        self.first = first
        self.offset = 0
        self.marks: list[int] = []
        self.crc, self._adler = 0, 1

    @classmethod
    def stored(cls, entry: Entry) -> "Fingerprint":
        fingerprint = cls(entry["first"])
        fingerprint.offset, fingerprint.marks = entry["offset"], list(entry["marks"])
        fingerprint.crc, fingerprint._adler = divmod(int(entry["check"], 16), 1 << 32)
        return fingerprint

    @classmethod
    def verified(cls, content: Content, entry: Entry) -> "Fingerprint | None":
        """The entry's fingerprint, worked out anew; None unless the content starts with the bytes that it has read."""
        fingerprint = cls(entry["first"])
        return fingerprint if fingerprint.follow(content, entry) and fingerprint.is_of(content, entry) else None

    @property
    def check(self) -> str:
        return f"{self.crc:08x}{self._adler:08x}"

    @property
    def fields(self) -> Checksums:
        return {"offset": self.offset, "first": self.first, "marks": list(self.marks), "check": self.check}

    def add(self, data: bytes | memoryview) -> None:
        self._adler = adler32(data, self._adler)
        while self.first and (size := (self.first << len(self.marks)) - self.offset) <= len(data):
            self.crc = crc32(data[:size], self.crc)
            self.marks.append(self.crc)
            self.offset, data = self.offset + size, data[size:]
        self.crc = crc32(data, self.crc)
        self.offset += len(data)

    def read_to(self, content: Content, offset: int) -> bool:
        """Add the content up to this offset. False if it ends sooner."""
        if self.offset < offset:
            content.seek(self.offset)
            buffer = memoryview(bytearray(min(offset - self.offset, _BLOCK_BYTES)))
            while self.offset < offset and (size := content.read_into(buffer[: offset - self.offset])):
                self.add(buffer[:size])
        return self.offset >= offset

    def follow(self, content: Content, entry: Entry) -> bool:
        """Add the content as far as an entry has read, or to its end. Stops with False at a mark that differs."""
        for index, mark in enumerate(entry["marks"]):
            if index >= len(self.marks) and not self.read_to(content, self.first << index):
                return index > 0
            if self.marks[index] != mark:
                return False
        self.read_to(content, entry["offset"])
        return True

    def is_of(self, content: Content, entry: Entry) -> bool:
        """Whether these are the bytes that an entry has read."""
        if self.offset != entry["offset"]:
            return False
        if "spans" not in entry:
            return self.check == entry["check"]
        for start, end, crc in entry["spans"]:
            content.seek(start)
            if crc32(content.read(end - start)) != crc:
                return False
        return True
