"""Side constraints ⟨g, w⟩ ≥ h, as extra variables of the same program.

The constraint's multiplier μ adds μ g to w and −μ h to the objective, exactly as a data point g with p = −h
would. It has no upper bound and is in no equality, so the intercept stays free.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from dualsvm.arrays import Floats, Matrix
from dualsvm.kernels.operators import ExtendedOperator, FactorOperator, KernelOperator
from dualsvm.matrices import scale_rows, squared_norms, stack_rows
from dualsvm.problem.program import NO_EQUALITY, Program


def with_side_constraints(program: Program, G: Matrix, h: Floats) -> tuple[Program, Floats]:
    """Add the constraints ``G w ≥ h``.

    For a linear kernel ``G`` has a column for each feature. For any other it has a column for each point,
    and its row c stands for the direction Σᵢ cᵢ φᵢ.

    Returns:
        The larger program, and what each row was multiplied by. A constraint's shadow price is its
        variable's α times that factor.
    """
    points: KernelOperator
    if program.linear is None:
        factors = np.ones(len(h))
        points = ExtendedOperator(program.points, np.asarray(G))
    else:
        G = sparse.csr_array(G, copy=True)
        G.resize(len(h), program.linear.width)  # No constraint limits the intercept's constant feature.
        factors = _to_size_of_data(G, program.column_scales)
        points = FactorOperator(stack_rows(program.linear.X, scale_rows(G, factors)), directions=len(h))
    added = np.arange(len(program.points), len(points))
    lengths = points.diagonal[added]
    extended = replace(
        program,
        points=points,
        point=np.concatenate([program.point, added]),
        sign=np.concatenate([program.sign, np.ones(len(h))]),
        p=np.concatenate([program.p, -h * factors]),
        u=np.concatenate([program.u, np.full(len(h), np.inf)]),
        equality=np.concatenate([program.equality, np.full(len(h), NO_EQUALITY, np.int8)]),
        weight=np.concatenate([program.weight, 1 / np.where(lengths > 0, lengths, 1.0)]),
        sides=len(h),
    )
    return extended, factors


def _to_size_of_data(G: Matrix, scales: Floats) -> Floats:
    """Factors that give each row the size of a data point: powers of two, so that bounds stay exact."""
    scales = np.where(scales > 0, scales, scales.max() or 1.0)
    lengths = np.sqrt(squared_norms(G @ sparse.diags_array(1 / scales)))
    return np.exp2(-np.round(np.log2(np.where(lengths > 0, lengths, 1.0))))
