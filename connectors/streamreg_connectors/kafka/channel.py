"""Requests to one broker, across quotas, expiring logins and connections that it closes when idle."""

import io
import logging
import socket
import ssl
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from kafka import errors
from kafka.future import Future
from kafka.net import KafkaConnection, KafkaSSLTransport, KafkaTCPTransport, NetworkSelector, create_connection

from streamreg_connectors.kafka.settings import Address

log = logging.getLogger(__name__)

# These loggers report every failed attempt, and at debug level the bytes sent, a SASL password among them.
for _name in ("kafka.net", "kafka.protocol"):
    logging.getLogger(_name).setLevel(logging.CRITICAL)

QUOTA_LOG_SECONDS = 600.0
_MOST_HEADER_BYTES = 4096


class _WholeResponses:
    """Receives each response straight into one buffer.

    kafka-python reads 4 KiB a call and copies a response four times. It also drops what it has read if the broker then
    hangs up, as one does after a bad login.
    """

    _sock: socket.socket
    _protocol: KafkaConnection
    _buffer: memoryview | None = None
    _filled = 0
    _has_size = False
    """Each response follows its size, in four bytes. The buffer is for the one or the other."""

    def _sock_recv(self) -> tuple[list[memoryview], Exception | None]:
        responses = []
        try:
            while True:
                buffer = self._expect(4) if self._buffer is None else self._buffer
                while self._filled < len(buffer):
                    if not (count := self._sock.recv_into(buffer[self._filled :])):
                        raise ConnectionError("the broker hung up")
                    self._filled += count
                self._buffer, self._has_size = None, not self._has_size
                if self._has_size:
                    self._protocol.parser._validate_frame_size(size := int.from_bytes(buffer, signed=True))
                    self._expect(size)
                else:
                    responses.append(buffer)
        except (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
            return responses, None
        except (OSError, errors.InvalidReceiveError) as error:
            return responses, None if responses else error

    def _expect(self, size: int) -> memoryview:
        self._buffer, self._filled = np.empty(size, np.uint8).data, 0
        return self._buffer


class _TcpTransport(_WholeResponses, KafkaTCPTransport):  # type: ignore[misc]
    pass


class _TlsTransport(_WholeResponses, KafkaSSLTransport):  # type: ignore[misc]
    pass


class _Response(io.BytesIO):
    """kafka-python reads a response's header as from a file, and then asks for all the rest, which is not copied."""

    def __init__(self, data: memoryview) -> None:
        super().__init__(data[:_MOST_HEADER_BYTES])
        self._data = data

    def read(self, size: int | None = None) -> Any:
        return self._data[self.tell() :] if size is None else super().read(size)


class Channel:
    """Sends one request at a time, as a broker serves them. It advances only while `net` is polled."""

    def __init__(self, net: NetworkSelector, address: Address, read_config: Callable[[], dict[str, Any]]) -> None:
        self.throttled_until = 0.0
        """A client that is over its quota is told how long to send nothing (KIP-219)."""
        self._net = net
        self._address = address
        self._read_config = read_config
        self._connection: KafkaConnection | None = None
        self._latest = Future().success(None)
        self._next_quota_log = 0.0
        self._closed = False

    def send(self, request: Any, seconds: float) -> Future:
        """The future response. The request must be safe to repeat. `seconds` count from when it is really sent."""
        previous, answer = self._latest, Future()
        self._latest = answer
        previous.add_both(lambda _: self._net.call_soon(self._answer(answer, request, seconds)))
        return answer

    def close(self) -> None:
        self._closed = True
        if self._connection:
            self._connection.close(ConnectionError("closed"))

    async def _answer(self, answer: Future, request: Any, seconds: float) -> None:
        try:
            response = await self._exchange(request, seconds)
        except Exception as error:
            answer.failure(error)
        else:
            self._note_throttle(getattr(response, "throttle_time_ms", 0) / 1000)
            answer.success(response)

    async def _exchange(self, request: Any, seconds: float) -> Any:
        if (pause := self.throttled_until - time.monotonic()) > 0:
            await self._net.sleep(pause)
        if self._connection and not self._connection.closed:
            try:
                return await self._request(self._connection, request, seconds)
            except Exception as error:
                # Brokers and proxies close a connection that is idle or whose login has expired. That is no outage.
                if not self._connection.closed or isinstance(error, errors.RequestTimedOutError):
                    raise
        self._connection = self._connect()
        await self._connection
        return await self._request(self._connection, request, seconds)

    async def _request(self, connection: KafkaConnection, request: Any, seconds: float) -> Any:
        while connection.paused and not connection.closed:  # Connecting counts against a quota too.
            await self._net.sleep(0.01)
        return await connection.send_request(request, 1000 * seconds)

    def _note_throttle(self, seconds: float) -> None:
        if seconds > 0:
            now = time.monotonic()
            self.throttled_until = now + seconds
            if now >= self._next_quota_log:
                self._next_quota_log = now + QUOTA_LOG_SECONDS
                log.info("the broker at %s slows this job, which is over its quota", self._address)

    def _connect(self) -> KafkaConnection:
        if self._closed:
            raise ConnectionError("closed")
        config = self._read_config()
        connection = KafkaConnection(self._net, str(self._address), **config)
        opening = self._net.call_soon(self._open(connection, config))
        seconds = config["socket_connection_setup_timeout_ms"] / 1000
        timer = self._net.call_later(seconds, lambda: connection.close(TimeoutError("no answer")))
        connection.init_future.add_both(lambda _: self._net.cancel(timer))
        connection.close_future.add_both(lambda _: self._net.cancel(opening))
        return connection

    async def _open(self, connection: KafkaConnection, config: dict[str, Any]) -> None:
        options = [(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1), (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)]
        for name, key in (("receive_buffer_bytes", socket.SO_RCVBUF), ("send_buffer_bytes", socket.SO_SNDBUF)):
            if config[name]:
                options.append((socket.SOL_SOCKET, key, config[name]))
        try:
            sock = await create_connection(self._net, *self._address, options, proxy_url=config["proxy_url"])
            if context := config["ssl_context"]:
                transport = _TlsTransport(self._net, sock, self._address.host, ssl_context=context)
            else:
                transport = _TcpTransport(self._net, sock, self._address.host)
            connection.close_future.add_both(lambda _: transport.abort())
            await transport.handshake()
            connection.connection_made(transport)
            parser = connection.parser
            parser.receive_bytes = lambda responses: [parser._process_response(_Response(one)) for one in responses]
            await connection.initialize()
        except Exception as error:
            connection.close(error)
