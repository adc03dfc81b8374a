"""Results on stdout."""

import json
from collections.abc import Iterable
from typing import Any

from rich.console import Console

from dualsvm.comparison.document import WIDTH, Block, plain_text, write


def show(blocks: Iterable[Block]) -> None:
    """Print in colour on a terminal, and as plain text anywhere else."""
    console = Console()
    if console.is_terminal:
        console.width = min(max(console.width, 80), WIDTH)
        write(blocks, console)
    else:
        print(plain_text(blocks))


def show_json(document: Any) -> None:
    print(json.dumps(document, allow_nan=False))
