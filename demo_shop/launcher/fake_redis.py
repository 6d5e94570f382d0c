"""A stand-in for a machine that has no Redis: python -m demo_shop.launcher.fake_redis HOST PORT"""

import socket
import sys

from fakeredis import TcpFakeServer


class Server(TcpFakeServer):
    request_queue_size = 128  # The default of 5 drops connections in a flash sale.

    def server_bind(self) -> None:
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        super().server_bind()


if __name__ == "__main__":
    Server((sys.argv[1], int(sys.argv[2]))).serve_forever()
