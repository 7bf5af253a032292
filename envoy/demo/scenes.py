"""What the built-in policy does to three kinds of caller. Each scene checks what it shows."""

import itertools
import time
from collections.abc import Callable

from client import LOOPBACK, Client, Reply, own_address

PASSWORD = "correct horse"
SHOWN_HEADERS = ("content-type", "ratelimit", "retry-after")


class SceneError(Exception):
    """A reply was not what the scene is meant to show."""


def request_cap(port: int) -> None:
    alice = Client(port, own_address(10))
    print("\n1. One user floods the API (300 requests a minute for each user)\n")
    login = alice.login("alice@example.com", PASSWORD)
    _expect(login, 200)
    token = login.field("token")

    last, refused = _exhaust(300, lambda: alice.get("/api/items", token), status=200)
    _show("Alice's 300th GET /api/items:", last)
    _show("Her 301st:", refused)
    _expect(alice.get("/api/items"), 200)
    print("   An anonymous read from the same address still gets 200.")


def lockout(port: int) -> None:
    bob, stranger = Client(port, own_address(11)), Client(port, own_address(12))
    email = "bob@example.com"
    print("\n2. A stranger guesses Bob's password (locked after 5 failures, ever longer)\n")
    has_own_address = bob.address != stranger.address
    if has_own_address:
        _expect(bob.login(email, PASSWORD), 200)
        print(f"   Bob has logged in before, from {bob.address}.")

    guesses = [stranger.login(email, f"guess {number}") for number in range(5)]
    locked = stranger.login(email, "guess 5")
    for guess in guesses:
        _expect(guess, 401)
    _show(f"Five guesses from {stranger.address} reach the application. The fifth:", guesses[-1])
    _expect(locked, 401, "locked_out", retry_after=1)
    _show("The sixth does not:", locked)

    time.sleep(1.1)
    _expect(stranger.login(email, "guess 6"), 401)
    locked = stranger.login(email, PASSWORD)
    _expect(locked, 401, "locked_out", retry_after=2)
    _show("A second later, one more failure doubles the lock. Even the right password:", locked)

    if has_own_address:
        _expect(bob.login(email, PASSWORD), 200)
        print(f"   Bob still gets 200 from {bob.address}: a known address has its own count.")


def password_spray(port: int) -> None:
    sprayer = Client(port, own_address(13))
    print("\n3. One password is tried on many accounts (30 logins a minute for each address)\n")
    if sprayer.address == LOOPBACK:
        print("   The earlier logins came from this address too: waiting for the next minute.")
        time.sleep(60.1 - time.time() % 60)

    emails = (f"user{number}@example.com" for number in itertools.count(1))
    last, refused = _exhaust(30, lambda: sprayer.login(next(emails), "Summer2024!"), status=401)
    _show(f"The 30th account tried from {sprayer.address}:", last)
    _show("The 31st:", refused)


def _exhaust(limit: int, send: Callable[[], Reply], status: int) -> tuple[Reply, Reply]:
    """Sends until refused. Returns the last reply that passed, and the refusal."""
    passed: list[Reply] = []
    for _ in range(3 * limit):
        reply = send()
        if reply.status == 429:
            _expect(reply, 429, "rate_limited")
            if len(passed) != limit or "retry-after" not in reply.headers:
                wanted = f"429 with Retry-After once {limit} had passed, not {len(passed)}"
                raise _unexpected(wanted, reply)
            return passed[-1], reply
        _expect(reply, status)
        if reply.headers.get("ratelimit-remaining") == str(limit - 1):
            passed.clear()  # windows follow the clock, so a new one may open midway
        passed.append(reply)
    raise _unexpected(f"429 after {limit} requests", passed[-1])


def _expect(
    reply: Reply, status: int, code: str | None = None, retry_after: int | None = None
) -> None:
    """Only a refusal has a `code`: without one, the reply must be the application's."""
    if reply.status != status or reply.field("code") != code:
        raise _unexpected(f"{status} {code or 'from the application'}", reply)
    if retry_after is not None and reply.headers.get("retry-after") != str(retry_after):
        raise _unexpected(f"Retry-After: {retry_after}", reply)


def _unexpected(wanted: str, reply: Reply) -> SceneError:
    return SceneError(f"expected {wanted}, but got\n{_render(reply)}")


def _show(caption: str, reply: Reply) -> None:
    print(f"   {caption}\n{_render(reply)}\n")


def _render(reply: Reply) -> str:
    headers = (f"{name}: {value}" for name, value in sorted(reply.headers.items()))
    shown = (header for header in headers if header.startswith(SHOWN_HEADERS))
    lines = [f"HTTP/1.1 {reply.status} {reply.reason}", *shown, reply.body.strip()]
    return "\n".join(f"     {line}" for line in lines)
