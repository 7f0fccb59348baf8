"""Answers every request with its PID, for two minutes."""

import os
import signal
import socketserver
import sys


class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        while self.rfile.readline().strip():
            pass
        self.wfile.write(f"HTTP/1.0 200 OK\r\n\r\n{os.getpid()}".encode())


signal.alarm(120)
print("starting", os.environ.get("GREETING"))
socketserver.TCPServer.allow_reuse_address = True
socketserver.TCPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
