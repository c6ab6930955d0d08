"""The worker's end of the socket to one of a program's processes. channel.h is the other end."""

import enum
import socket
import struct
from pathlib import Path

_MESSAGE, _ORDER, _LENGTH = struct.Struct("32s16Q"), struct.Struct("3Q"), struct.Struct("Q")
_CREDENTIALS = struct.Struct("3i")


class _Verb(enum.IntEnum):
    ANSWER = 0
    READ = 1
    READ_TEXT = 2
    WRITE = 3
    FETCH = 4
    STORE = 5
    FIND_VARIABLE = 6


class Channel:
    """Between a message and its answer, it reaches the process's memory. Raises ConnectionError once that has ended."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        pid = _CREDENTIALS.unpack(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size))[0]
        self.executable = Path(f"/proc/{pid}/exe").resolve()

    def message(self) -> tuple[str, list[int]]:
        name, count, *words = _MESSAGE.unpack(self._received(_MESSAGE.size))
        return name.rstrip(b"\0").decode(), words[:count]

    def answer(self, value: int) -> None:
        self._order(_Verb.ANSWER, value, 0)

    def read(self, address: int, nbytes: int) -> bytes:
        self._order(_Verb.READ, address, nbytes)
        return self._reply()

    def text(self, address: int) -> str:
        self._order(_Verb.READ_TEXT, address, 0)
        return self._reply().decode(errors="replace")

    def write(self, address: int, data: bytes) -> None:
        self._order(_Verb.WRITE, address, len(data))
        self.connection.sendall(data)

    def fetch(self, address: int, nbytes: int) -> bytes:
        """Of the GPU's memory, once all its work is done. Empty if that cannot be read."""
        self._order(_Verb.FETCH, address, nbytes)
        return self._reply()

    def store(self, address: int, data: bytes) -> None:
        self._order(_Verb.STORE, address, len(data))
        self.connection.sendall(data)

    def variable(self, symbol: str) -> tuple[int, int]:
        """The address and the size of a device variable beside the kernel that is being launched, or zeros."""
        self._order(_Verb.FIND_VARIABLE, 0, len(symbol.encode()))
        self.connection.sendall(symbol.encode())
        address, nbytes = struct.unpack("2Q", self._reply())
        return address, nbytes

    def _order(self, verb: _Verb, address: int, nbytes: int) -> None:
        self.connection.sendall(_ORDER.pack(verb, address, nbytes))

    def _reply(self) -> bytes:
        return self._received(_LENGTH.unpack(self._received(_LENGTH.size))[0])

    def _received(self, nbytes: int) -> bytes:
        data = b""
        while len(data) < nbytes:
            if not (part := self.connection.recv(nbytes - len(data), socket.MSG_WAITALL)):
                raise ConnectionError
            data += part
        return data
