"""An HTTP client that calls from a loopback address of its choice."""

import json
import socket
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection

LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class Reply:
    status: int
    reason: str
    headers: dict[str, str]  # names in lower case
    body: str

    def field(self, name: str) -> str | None:
        """A field of the JSON body, if there is one."""
        try:
            return str(json.loads(self.body)[name])
        except (ValueError, KeyError, TypeError):
            return None


@dataclass(frozen=True)
class Client:
    port: int
    address: str = LOOPBACK

    def get(self, path: str, token: str | None = None) -> Reply:
        return self._send("GET", path, None, {"Authorization": f"Bearer {token}"} if token else {})

    def login(self, email: str, password: str) -> Reply:
        body = json.dumps({"email": email, "password": password})
        return self._send("POST", "/auth/login", body, {"Content-Type": "application/json"})

    def _send(self, method: str, path: str, body: str | None, headers: dict[str, str]) -> Reply:
        connection = HTTPConnection(LOOPBACK, self.port, 10, source_address=(self.address, 0))
        with closing(connection):
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            received = {name.lower(): value for name, value in response.getheaders()}
            return Reply(response.status, response.reason, received, response.read().decode())


def own_address(number: int) -> str:
    """127.0.0.<number>, or 127.0.0.1 on a system that has no other, such as macOS."""
    address = f"127.0.0.{number}"
    with socket.socket() as probe:
        try:
            probe.bind((address, 0))
        except OSError:
            return LOOPBACK
    return address
