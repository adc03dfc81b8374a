"""What all of the Matplotlib figures share: colours, labels that are never read as formulas, and new figures."""

from collections.abc import Sequence
from typing import Any

from dualsvm.errors import require_extra

INK, FAINT = "#222222", "#666666"
"""The colours of the main lines and text, and of secondary ones."""
COLOURS = (
    "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#7b5cc4", "#8c6d31", "#b5b520", "#7f7f7f"
)  # fmt: skip
"""The colours of classes and series. The first six are Okabe and Ito's, which most colour-blind readers tell apart."""
COLOUR_COUNT = len(COLOURS)
BESIDE = {"loc": "center left", "bbox_to_anchor": (1, 0.5), "frameon": False}
"""Options that put a legend to the right of its axes, where it hides nothing."""
_LONGEST_LABEL = 40
"""The most characters that are shown of a class's or a feature's name."""


def colour(position: int) -> str:
    return COLOURS[position % COLOUR_COUNT]


def require_matplotlib() -> None:
    require_extra("plot", "matplotlib", "Drawing")


def new_axes(count: int, size: tuple[float, float]) -> Any:
    """A row of axes in a new pyplot figure, which a notebook or ``plt.show()`` displays."""
    require_matplotlib()
    from matplotlib import pyplot

    return pyplot.subplots(1, count, figsize=size, layout="constrained", squeeze=False)[1][0]


def label(value: object) -> str:
    """A user's name for something, short and free of characters that an SVG file cannot hold."""
    text = "".join(character if character.isprintable() else " " for character in str(value))
    return text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…"


def keep_plain(*texts: Any) -> None:
    """Stop Matplotlib from reading ``$`` as the start of a formula."""
    for text in texts:
        text.set(parse_math=False, usetex=False)


def finish(ax: Any, title: str, x_name: str, y_name: str) -> None:
    keep_plain(ax.set_title(title, fontsize="medium"), ax.set_xlabel(x_name), ax.set_ylabel(y_name))
    ax.spines[["top", "right"]].set_visible(False)


def add_legend(owner: Any, entries: Sequence[tuple[Any, str]], **options: Any) -> Any:
    """A legend on an axes or a figure, from pairs of an artist and its name."""
    # The names are set afterwards, since Matplotlib would drop one that starts with an underscore.
    artists = [artist for artist, _ in entries]
    legend = owner.legend(artists, ["-"] * len(entries), fontsize="small", **options)
    for text, (_, name) in zip(legend.get_texts(), entries, strict=True):
        text.set_text(name)
        keep_plain(text)
    return legend


def sample(**look: Any) -> Any:
    """A line or a mark that is only for a legend."""
    from matplotlib.lines import Line2D

    return Line2D([], [], **look)
