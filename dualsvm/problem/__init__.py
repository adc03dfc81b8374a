"""The quadratic program: its kernel, its builders and its certificate. ``program.py`` is the place to start.

The names here are those that the other layers use most.
"""

from .batch import Batch, Solutions
from .certificate import DEFAULT_TOL, Certificate, Certificates, certify, certify_batch
from .certificate.rounding import ULPS, score_error, weight_error
from .certificate.verdict import MOST_ROUNDING
from .kernels import KERNELS, Kernel, KernelMatrix, as_given, kernel_class, kernel_operator
from .kernels.operators import ExtendedOperator, FactorOperator, KernelOperator, StoredOperator, TileOperator
from .models import classification, crammer_singer, fixes_sum, with_offsets, with_side_constraints
from .program import LOW_RANK_WIDTH, NO_EQUALITY, Program, Solution, as_hard_margin
from .validation import check_feasible, validate, validate_fields, validate_solution
