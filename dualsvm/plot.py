"""Pictures of fitted models, in the style of scikit-learn's displays. Drawing needs the ``plot`` extra."""

from dualsvm.report.plots.margins import MarginDisplay
from dualsvm.report.plots.path import PathDisplay
from dualsvm.report.plots.search import SearchDisplay

__all__ = ["MarginDisplay", "PathDisplay", "SearchDisplay"]
