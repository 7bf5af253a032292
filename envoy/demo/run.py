"""Runs Envoy, edgeward and the demo application on their usual ports until Ctrl-C."""

import argparse
import os
import secrets
import sys
import time

import stack

THINGS_TO_TRY = """
Envoy is on {site}, with a login page at {site}/login

Log in, and watch RateLimit-Remaining fall:
  TOKEN=$(curl -s {site}/auth/login -d email=alice@example.com -d 'password=correct horse' \\
    | cut -d '"' -f 4)
  curl -i {site}/api/items -H "Authorization: Bearer $TOKEN"

Lock an account:
  for i in 1 2 3 4 5 6; do
    curl -i {site}/auth/login -d email=bob@example.com -d password=wrong
  done

See who is refused, and unlock the account:
  export EDGEWARD_ADMIN_TOKEN={token}
  {edgeward} top
  {edgeward} unlock bob@example.com

The status page takes that token too: {http}/ui
The metrics are at {http}/metrics

Ctrl-C stops all three.
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    stack.add_program_arguments(parser)
    parser.add_argument("--policy", metavar="PATH", help="instead of the built-in policy")
    args = parser.parse_args()

    ports = stack.Ports()
    site, http = f"http://127.0.0.1:{ports.envoy}", f"http://127.0.0.1:{ports.http}"
    # A token of the user's own is never printed, so this run gets a new one.
    token = os.environ["EDGEWARD_ADMIN_TOKEN"] = secrets.token_hex(12)
    hints = THINGS_TO_TRY.format(site=site, http=http, token=token, edgeward=args.edgeward)
    try:
        servers = stack.running(args.edgeward, args.envoy, ports, quiet=False, policy=args.policy)
        with servers as up:
            print(hints, flush=True)
            while True:
                time.sleep(0.5)
                for server in up:
                    server.require_running()
    except stack.StackError as error:
        sys.exit(f"run: {error}")
    except KeyboardInterrupt:
        print("\nStopped.")


if __name__ == "__main__":
    main()
