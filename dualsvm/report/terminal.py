"""Results on stdout."""

import json
from collections.abc import Iterable
from typing import Any

from rich.console import Console

from dualsvm.comparison.document import WIDTH, Block, plain_text, write


def show(result: Iterable[Block] | dict[str, Any]) -> None:
    """Print a dict as JSON. Print blocks in colour on a terminal, and as plain text anywhere else."""
    if isinstance(result, dict):
        show_json(result)
    elif (console := Console()).is_terminal:
        console.width = min(max(console.width, 80), WIDTH)
        write(result, console)
    else:
        print(plain_text(result))


def show_json(document: Any) -> None:
    print(json.dumps(document, allow_nan=False))
