"""Name the card and the peers' versions, or fail if no card can be used."""

import sys
from contextlib import suppress
from importlib import metadata

from gpukm.backends.cuda import discovery
from gpukm.errors import DeviceError

_PEERS = ("torch", "triton", "flashlib", "flash-kmeans", "cuml-cu12", "cuml-cu13")


def main() -> None:
    try:
        print(discovery.pick_card(None))
    except DeviceError as reason:
        sys.exit(f"{reason}\nWith no GPU, `make gpu-check REHEARSE=1` runs on the emulator.")
    for package in _PEERS:
        with suppress(metadata.PackageNotFoundError):
            print(package, metadata.version(package))


if __name__ == "__main__":
    main()
