"""``dualsvm backends``."""

from dualsvm.cli.comparing import Json


def backends(as_json: Json = False) -> None:
    """Show which backends are usable, their versions and licence limits, and how to install the rest."""
    from dualsvm.backends.table import describe_backends
    from dualsvm.comparison.tables import installed
    from dualsvm.report.terminal import show, show_json

    described = describe_backends()
    if as_json:
        show_json({"format": 1, "backends": [info.to_dict() for info in described]})
    else:
        show([installed(described)])
