"""Shows edgeward's built-in policy at work behind Envoy, and fails if it does not hold."""

import argparse
import os
import sys
from http.client import HTTPException

import scenes
import stack


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    stack.add_program_arguments(parser)
    args = parser.parse_args()

    # The scenes need the built-in policy and empty counters, whatever this shell has set.
    for name in [name for name in os.environ if name.startswith("EDGEWARD_")]:
        del os.environ[name]

    ports = stack.free_ports()
    try:
        with stack.running(args.edgeward, args.envoy, ports, quiet=True):
            print(f"Envoy is on port {ports.envoy}, before an application with no defences.")
            scenes.request_cap(ports.envoy)
            scenes.lockout(ports.envoy)
            scenes.password_spray(ports.envoy)
    except (stack.StackError, scenes.SceneError, OSError, HTTPException) as error:
        sys.exit(f"demo: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    print("All three attacks were stopped. `make run` keeps the servers up for your own requests.")


if __name__ == "__main__":
    main()
