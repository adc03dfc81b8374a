"""From programs (SVM dual QPs) to certified, canonical answers. ``route.py`` is the place to start reading.

Of all optimal α, the canonical one has the least Σ α² / sample weight.
"""

from .choice import backend_order, check_settings, may_batch
from .distances import Distance, distance, is_zero_weight, weight_gap, weight_norm
from .result import Attempt, Result, Results
from .route import Neighbour, refine_result, solve, solve_next, solve_program, solve_raw
from .settings import Run, Settings
