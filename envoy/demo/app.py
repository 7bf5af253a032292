"""A small web application with no rate limits and no login defence of its own."""

import argparse
import contextlib
import itertools
import json
import uuid
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl

import tokens
import websocket_echo

LOGIN_PAGE = Path(__file__).with_name("login.html")
RESET_CODE = "123456"  # stands for the code that a real application sends by email
MAX_BODY_BYTES = 1 << 23


@dataclass
class User:
    email: str
    password: str  # in the clear, as these accounts are toys
    plan: str = "free"
    id: str = field(default_factory=lambda: str(uuid.uuid4()))


class Application(ThreadingHTTPServer):
    request_queue_size = 4096  # the default of 5 drops connections in a burst

    def __init__(self, port: int, altcha_dir: Path | None) -> None:
        super().__init__(("127.0.0.1", port), Handler)
        self.widget = altcha_dir / "dist/main/altcha.min.js" if altcha_dir else None
        self.reads = itertools.count(1)
        seeds = [
            User("alice@example.com", "correct horse"),
            User("bob@example.com", "correct horse", plan="pro"),
        ]
        self.users = {user.email: user for user in seeds}


class Handler(BaseHTTPRequestHandler):
    server: Application
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True  # else headers and body, written apart, cost 40 ms

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):
            super().handle()

    def log_message(self, format: str, *args: object) -> None:
        """Logs nothing: a URL may hold a token."""

    def dispatch(self) -> None:
        path, _, query = self.path.partition("?")
        self.query = dict(parse_qsl(query))
        try:
            self.fields = self.parse_fields(self.read_body())
        except ValueError:
            self.send_json(400, {"error": "unreadable body"}, {"Connection": "close"})
            return
        match "GET" if self.command == "HEAD" else self.command, path:
            case "POST", "/auth/login":
                self.login()
            case "POST", "/auth/register":
                self.register()
            case "POST", "/auth/refresh":
                self.refresh()
            case "POST", "/auth/reset-password":
                self.reset_password()
            case "GET", "/api/items":
                self.items()
            case "GET", "/api/reports" | "/api/export":
                self.send_json(200, {"rows": []}, {"X-Tokens-Used": "100"})
            case "GET", "/health" | "/internal":
                self.send_json(200, {"status": "ok"})
            case "GET", "/ws":
                self.websocket()
            case "GET", "/login":
                self.send(200, "text/html; charset=utf-8", LOGIN_PAGE.read_bytes())
            case "GET", "/altcha.js" if self.server.widget and self.server.widget.is_file():
                self.send(200, "text/javascript; charset=utf-8", self.server.widget.read_bytes())
            case _:
                self.send_json(404, {"error": "not found"})

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = dispatch

    def login(self) -> None:
        user = self.server.users.get(self.email())
        if user and user.password == self.fields.get("password"):
            self.send_token(200, user)
        else:
            self.send_json(401, {"error": "wrong email or password"})

    def register(self) -> None:
        user = User(self.email(), self.fields.get("password", ""))
        if not user.email or not user.password:
            self.send_json(400, {"error": "email and password are required"})
        elif self.server.users.setdefault(user.email, user) is not user:
            self.send_json(409, {"error": "already registered"})
        else:
            self.send_token(201, user)

    def refresh(self) -> None:
        if user := self.server.users.get(self.caller() or ""):
            self.send_token(200, user)
        else:
            self.send_json(401, {"error": "a valid token is required"})

    def reset_password(self) -> None:
        user = self.server.users.get(self.email())
        password = self.fields.get("password")
        if user and password and self.fields.get("code") == RESET_CODE:
            user.password = password
            self.send_json(200, {"status": "password changed"})
        else:
            self.send_json(400, {"error": "email, code and a new password are required"})

    def items(self) -> None:
        anonymous = not self.token() and "Cookie" not in self.headers
        # `read` tells a fresh answer from a cached one.
        body = {"items": ["anvil", "rope"], "user": self.caller(), "read": next(self.server.reads)}
        caching = "public, max-age=60" if anonymous else "private, no-store"
        self.send_json(200, body, {"Cache-Control": caching})

    def websocket(self) -> None:
        key = self.headers.get("Sec-WebSocket-Key")
        if not key or self.headers.get("Upgrade", "").lower() != "websocket":
            self.send_json(400, {"error": "a WebSocket handshake is required"})
            return
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        self.send_header("Sec-WebSocket-Accept", websocket_echo.accept_key(key))
        self.end_headers()
        self.close_connection = True
        websocket_echo.echo(self.rfile, self.wfile)

    def email(self) -> str:
        return self.fields.get("email", "").strip().lower()

    def token(self) -> str:
        credentials = self.headers.get("Authorization", "").partition(" ")[2].strip()
        return credentials or self.query.get("access_token", "")

    def caller(self) -> str | None:
        return tokens.owner(self.token())

    def read_body(self) -> bytes:
        if self.headers.get("Transfer-Encoding", "").lower() != "chunked":
            return self.read(int(self.headers.get("Content-Length", 0)), MAX_BODY_BYTES)
        body = bytearray()
        while size := int(self.rfile.readline().partition(b";")[0], 16):
            body += self.read(size, MAX_BODY_BYTES - len(body))
            self.rfile.readline()
        while self.rfile.readline().strip():  # trailers
            pass
        return bytes(body)

    def read(self, size: int, limit: int) -> bytes:
        if not 0 <= size <= limit:
            raise ValueError("body too large")
        return self.rfile.read(size)

    def parse_fields(self, body: bytes) -> dict[str, str]:
        if not body or self.headers.get_content_type() != "application/json":
            return dict(parse_qsl(body.decode(errors="replace")))
        document = json.loads(body)
        if not isinstance(document, dict):
            raise ValueError("not a JSON object")
        return {name: value for name, value in document.items() if isinstance(value, str)}

    def send_token(self, status: int, user: User) -> None:
        body = {"token": tokens.issue(user.id, user.email, user.plan)}
        self.send_json(status, body, {"Cache-Control": "no-store"})

    def send_json(self, status: int, body: object, headers: dict[str, str] | None = None) -> None:
        self.send(status, "application/json", json.dumps(body).encode() + b"\n", headers)

    def send(
        self, status: int, content_type: str, body: bytes, headers: dict[str, str] | None = None
    ) -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=3000)
    parser.add_argument("--altcha-dir", type=Path, help="the unpacked npm package `altcha`")
    args = parser.parse_args()
    with Application(args.port, args.altcha_dir) as server, contextlib.suppress(KeyboardInterrupt):
        server.serve_forever()


if __name__ == "__main__":
    main()
