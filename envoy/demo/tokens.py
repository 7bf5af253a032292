"""HS256 tokens that the demo application issues and envoy.yaml verifies."""

import base64
import hashlib
import hmac
import json
import time

# The throw-away key of jwks.json. It is public, so it protects nothing.
KEY = b"lab-only-key-0123456789abcdef0123456789"
LIFETIME_SECONDS = 3600


def issue(user_id: str, email: str, plan: str) -> str:
    expiry = int(time.time()) + LIFETIME_SECONDS
    claims = {"iss": "lab", "sub": user_id, "unique_name": email, "plan": plan, "exp": expiry}
    parts = ({"alg": "HS256", "typ": "JWT"}, claims)
    signed = ".".join(_encode(json.dumps(part).encode()) for part in parts)
    return f"{signed}.{_signature(signed)}"


def owner(token: str) -> str | None:
    """The email address in a token, if the token is genuine and has not expired."""
    signed, _, signature = token.rpartition(".")
    if not hmac.compare_digest(signature.encode(), _signature(signed).encode()):
        return None
    claims = json.loads(base64.urlsafe_b64decode(signed.partition(".")[2] + "=="))
    if "exp" in claims and claims["exp"] < time.time():
        return None
    return str(claims.get("unique_name") or claims.get("sub"))


def _signature(signed: str) -> str:
    return _encode(hmac.digest(KEY, signed.encode(), hashlib.sha256))


def _encode(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()
