"""A TCP proxy in front of a private Redis, to lose, delay and cut what passes through."""

import socket
import threading
import time
from contextlib import suppress


def _rewrite(data, rewrites):
    for old, new in rewrites.items():
        data = data.replace(old, new)
    return data


class Proxy:
    def __init__(self, port):
        self.target = ("127.0.0.1", port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self._sockets = []
        self._rules = []
        self.silent = False
        self.delay = 0  # Seconds before each reply.
        self.drop_messages = False
        self.faults = 0
        self.rewrites = {}  # Bytes in requests, and what the server gets in their place.
        self.reply_rewrites = {}
        self.sent = bytearray()

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *exc_info):
        for connection in [self._listener, *self._sockets]:
            self._shut(connection)
            connection.close()

    def cut(self):
        # Not closed yet, as other threads are still using them.
        for connection in self._sockets.copy():
            self._shut(connection)

    def lose_reply(self, marker):
        """Let the next request that holds `marker` run, then cut its connection unanswered."""
        self._rules.append((marker, "lose reply"))

    def swallow(self, marker):
        """Make the connection of the next request that holds `marker` go silent, for good."""
        self._rules.append((marker, "swallow"))

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                try:
                    server = socket.create_connection(self.target)
                except OSError:
                    client.close()
                    continue
                self._sockets += [client, server]
                fault = []
                for ends in ((client, server, self._request), (server, client, self._reply)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pump, args=(*ends, fault), daemon=True).start()

    def _pump(self, source, sink, passes, fault):
        with suppress(OSError):
            while data := source.recv(65536):
                if not self.silent and (data := passes(data, fault)):
                    sink.sendall(data)
        self._shut(source)
        self._shut(sink)

    def _request(self, data, fault):
        for rule in self._rules:
            if rule[0] in data:
                self._rules.remove(rule)
                fault.append(rule[1])
                self.faults += 1
                break
        self.sent += data
        return None if "swallow" in fault else _rewrite(data, self.rewrites)

    def _reply(self, data, fault):
        if "lose reply" in fault:
            raise OSError
        time.sleep(self.delay)
        if self.drop_messages and b"\r\nmessage\r\n" in data:
            self.faults += 1
            return None
        return _rewrite(data, self.reply_rewrites)

    @staticmethod
    def _shut(connection):
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)
