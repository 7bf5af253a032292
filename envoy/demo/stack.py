"""Starts and stops the demo application, edgeward and Envoy."""

import argparse
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPException
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from client import LOOPBACK, Client

ROOT = Path(__file__).resolve().parents[2]
START_SECONDS = 30
STOP_SECONDS = 3


class StackError(Exception):
    """A server could not start, or stopped by itself."""


class Ports(NamedTuple):
    """The defaults are those of `edgeward serve` and `edgeward envoy`."""

    envoy: int = 10000
    grpc: int = 8081
    http: int = 8080
    app: int = 3000


@dataclass(frozen=True)
class Server:
    name: str
    process: subprocess.Popen[bytes]
    log: Path | None

    def require_running(self) -> None:
        if (status := self.process.poll()) is not None:
            raise self._error(f"exited with status {status}")

    def wait_until_ready(self, port: int, path: str) -> None:
        deadline = time.monotonic() + START_SECONDS
        while time.monotonic() < deadline:
            self.require_running()
            with suppress(OSError, HTTPException):
                if Client(port).get(path).status == 200:
                    return
            time.sleep(0.05)
        raise self._error(f"did not answer {path} within {START_SECONDS} s")

    def stop(self) -> None:
        self.process.terminate()
        try:
            self.process.wait(STOP_SECONDS)
        except (subprocess.TimeoutExpired, KeyboardInterrupt):
            self.process.kill()
            self.process.wait()

    def _error(self, what: str) -> StackError:
        output = self.log.read_text(errors="replace") if self.log else ""
        return StackError(f"{self.name} {what}\n{output}".rstrip())


def add_program_arguments(parser: argparse.ArgumentParser) -> None:
    envoy = os.environ.get("ENVOY_BIN") or shutil.which("envoy") or ROOT / ".tools/bin/envoy"
    parser.add_argument("--edgeward", metavar="PATH", default=str(ROOT / "target/debug/edgeward"))
    parser.add_argument("--envoy", metavar="PATH", default=str(envoy))


def free_ports() -> Ports:
    # Below the range that the system hands out, where any connection could take one meanwhile.
    candidates = random.sample(range(20_000, 30_000), 100)
    return Ports(*islice(filter(_is_free, candidates), len(Ports._fields)))


@contextmanager
def running(
    edgeward: str, envoy: str, ports: Ports, *, quiet: bool, policy: str | None = None
) -> Iterator[list[Server]]:
    """Yields once all three answer. With `quiet`, a server's output is shown only if it fails."""
    _require_free(ports)
    for ending in (signal.SIGTERM, signal.SIGHUP):  # unwind as on Ctrl-C, leaving no child behind
        signal.signal(ending, signal.default_int_handler)

    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="edgeward-demo-")))

        def start(name: str, command: list[str], port: int, path: str) -> Server:
            log = folder / f"{name}.log" if quiet else None
            output = cleanup.enter_context(log.open("wb")) if log else None
            try:
                process = subprocess.Popen(command, stdout=output, stderr=output)
            except OSError as error:
                raise StackError(f"cannot run {name} ({command[0]}): {error.strerror}") from error
            server = Server(name, process, log)
            cleanup.callback(server.stop)
            server.wait_until_ready(port, path)
            return server

        config = folder / "envoy.yaml"
        config.write_text(_envoy_config(edgeward, policy, ports))
        app = [sys.executable, str(ROOT / "envoy/demo/app.py"), "--port", str(ports.app)]
        app += ["--altcha-dir", str(ROOT / ".tools/altcha")]
        serve = [edgeward, "serve", "--listen", f"{LOOPBACK}:{ports.grpc}"]
        serve += ["--http", f"{LOOPBACK}:{ports.http}", *(["--policy", policy] if policy else [])]
        proxy = [envoy, "--config-path", str(config), "--log-level", "error"]
        proxy += ["--concurrency", "1", "--disable-hot-restart"]
        yield [
            start("application", app, ports.app, "/health"),
            start("edgeward", serve, ports.http, "/readyz"),
            start("Envoy", proxy, ports.envoy, "/health"),
        ]


def _is_free(port: int) -> bool:
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError:
        return False
    return True


def _require_free(ports: Ports) -> None:
    for port in ports:
        if not _is_free(port):
            message = f"port {port} is taken: stop what listens on it and try again"
            raise StackError(message)


def _envoy_config(edgeward: str, policy: str | None, ports: Ports) -> str:
    program = Path(shutil.which(edgeward) or edgeward).resolve()
    command = [str(program), "envoy", *(ROOT / "envoy/demo/flags.txt").read_text().split()]
    command += [f"--listen={LOOPBACK}:{ports.envoy}", f"--service={LOOPBACK}:{ports.grpc}"]
    command += [f"--upstream={LOOPBACK}:{ports.app}"]
    if policy:
        command += ["--policy", str(Path(policy).resolve())]
    try:
        return subprocess.check_output(command, cwd=ROOT, text=True)
    except OSError as error:
        raise StackError(f"cannot run edgeward ({edgeward}): {error.strerror}") from error
    except subprocess.CalledProcessError as error:
        raise StackError("edgeward could not generate Envoy's configuration") from error
