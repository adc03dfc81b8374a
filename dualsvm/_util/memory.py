"""Refuse at once what cannot fit in memory."""

import os
from functools import cache
from pathlib import Path

from dualsvm.errors import TooLargeError

_CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")


@cache
def machine_bytes() -> float:
    """The memory of this machine or its container, or infinity where the system does not say."""
    limits = [float("inf")]
    if hasattr(os, "sysconf"):
        import resource

        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
        if (address_space := resource.getrlimit(resource.RLIMIT_AS)[0]) > 0:
            limits.append(address_space)
    if _CGROUP_LIMIT.exists() and (text := _CGROUP_LIMIT.read_text().strip()).isdigit():
        limits.append(int(text))
    return min(limits)


def require_memory(needed: float, what: str, remedy: str) -> None:
    """Raise ``TooLargeError`` if the ``needed`` bytes exceed the machine's total memory. Up to 64 MB always passes.

    ``what`` names the thing that needs them, and ``remedy`` ends the message.
    """
    if needed > 2**26 and needed > (available := machine_bytes()):
        sizes = f"{needed / 2**30:,.1f} GB of memory, and this machine has {available / 2**30:,.1f} GB"
        raise TooLargeError(f"{what} would need {sizes}. {remedy}")
