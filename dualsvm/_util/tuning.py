"""Thresholds that trade one method's speed against another's. None of them changes a certified, refined answer.

A bound on rounding error does not belong here: it stays beside its derivation.

A "program" is the dual quadratic program, and a "batch" is several programs that share one kernel matrix K. A "direct"
backend is a general QP solver. A "free" variable is strictly between its bounds. The "gap" is the relative duality gap,
and the "violation" is the worst breach of the KKT conditions. "Refinement" is the active-set method that takes a
backend's answer to the exact optimum.
"""

# Which backend, and how much of the program it gets

WHOLE_VARIABLES = 1000
"""The most variables of a program that counts as small. Its kernel matrix (8 MB) may be held whole, whatever
``cache_size`` says, and a direct backend can take it without working sets.
"""
WHOLE_FACTOR_ENTRIES = 20_000_000
"""With a linear kernel and few features, a direct backend gets the whole program if X has at most this many entries.
Past that, CVXPY's copies of X take gigabytes.
"""
CHOSEN_WHOLE_VARIABLES = 250
"""Past this many variables, a direct first-order solver that the user did not name gets working sets, as that is
quicker.
"""
CVXPY_MOST_VARIABLES = 10_000
"""Without the compiled solvers, CVXPY's solvers are tried before ``ipm`` if a fit has at most this many variables."""
CVXPY_LINEAR_ENTRIES = 1_000_000
"""For that preference to hold on a large program with a linear kernel, X must also have at most this many entries."""
SLOW_SECONDS = 0.1
"""Without the compiled solvers, the first fit that is expected to take longer than this says how to get them."""
STIFF_SLOWDOWN = 100
"""How many times longer a first-order method is expected to take on a small program with a hard margin or a huge C."""
WIDE_ENTRY_COST = 2e-10
"""For a linear kernel with many features: the expected seconds per entry of K, for each entry that a row of X stores.
"""
WIDE_MOST_FILLED = 100
"""The most entries of a row of X that are charged at ``WIDE_ENTRY_COST``."""
MOST_LARGE_ATTEMPTS = 3
"""The most backends to try on a program with more than ``WHOLE_VARIABLES`` variables. Each attempt can take minutes,
and a fourth backend seldom succeeds where three failed.
"""

# Batches

BATCH_VARIABLES = 2_000_000
"""The most variables in a batch of class pairs or of folds. With its certificate, it takes about 200 bytes for each."""
ENTRIES_PER_VARIABLE = 24
"""A one-vs-rest batch may hold one variable for this many entries of X, and so takes about as much memory as X."""
SMALL_BATCH = 50_000
"""The number of variables that a one-vs-rest batch may hold however small X is."""
OVERRUN = 2.0
"""A backend that takes a whole batch gives up on a program after this many times the expected seconds of the quickest
other backend that is not a first-order method.
"""
CHEAP_ENTRY = 3.0
"""An entry of K counts as cheap if it takes fewer nanoseconds than this. The next three constants decide whether SMO
computes all of K in advance, memory permitting, or each row when a step needs it.
"""
TINY_PROGRAM = 256
"""If entries are not cheap, K is computed in advance when the programs average at most this many variables."""
SMALL_MATRIX = 1200
"""If entries are not cheap and the kernel is not linear, K is computed in advance when it has at most this many rows.
"""
SHORT_ROW = 32
"""If entries are cheap, K is computed in advance for a batch of more than this many programs that average at most this
many variables. So short a row of K takes longer to set up than to compute.
"""

# Leave-one-out

LEFT_OUT_VARIABLES = 100_000
"""About how many variables, over all the programs that each lack one row, are solved in one call. That is enough to
hide Python's overhead, and few enough that the arrays stay in the processor's cache.
"""
PIVOTS_FROM_ENTRIES = 20_000
"""The least value of variables × free variables at which each left-out model is updated from the full model's KKT
inverse. Below it, solving each left-out program is quicker.
"""

# Presolve

MERGE_FROM_VARIABLES = 2 * WHOLE_VARIABLES
"""A program that is solved outside a batch has its duplicate rows merged if it, or the fit that it is part of, has more
variables than this. Finding the duplicates then costs less than solving for them.
"""
DENSE_COPY_ENTRIES = 20_000_000
"""The most rows × features of a sparse X that may be centred. Centring makes X dense, which takes memory."""

# Retries of a direct backend

MOST_SCALINGS = 4
"""The most scalings of a program that a backend is given before its next set of options is tried."""
MOST_REDUCTIONS = 6
"""The most answers that follow each whole solve, from solving again over only the variables near the margin."""

# Working sets and shrinking

HANDOVER_GAP = 1e-4
"""The gap at which the working-set loop offers its answer to refinement, which then usually finishes sooner than more
working sets would.
"""
SMALL_HANDOVER_GAP = 1e-2
"""``HANDOVER_GAP`` for a program that fits in one working set, where refinement is cheap and another round is not."""
FLOAT32_FROM_VARIABLES = 2000
"""Past this many variables, the working-set loop starts with an RBF kernel in float32. That saves more than it costs to
compute the last gradients again in float64.
"""
MOST_REDUCED_SOLVES = 4
"""The most exact solves over only the variables near the margin. Another is needed whenever a variable that was held at
its bound may have to move.
"""
MOST_TIGHTENING = 1e-3
"""Between two checks of the gap, the loop aims for a violation of no less than this share of the current one."""
WORKING_SET_CUT = 0.1
"""A working set is solved until its violation is this share of that of all variables in play. Any more accuracy would
be undone by the next working sets.
"""
UNSHRINK_CUT = 0.05
"""Variables that shrinking set aside are checked when the violation has fallen to this share of what it was then."""
SHRINK_MARGIN = 0.35
"""A variable is set aside if its gradient holds it at its bound by at least this share of the violation."""
SHRINK_MOST_KEPT = 0.6
"""Shrinking is only worth its bookkeeping if it leaves less than this share of the variables in play."""
EARLY_VIOLATION = 0.2
"""A solve is in its early phase, with most variables still finding their bound, while the violation is above this share
of the decision values' scale.
"""
EARLY_SPREAD = 32
"""In the early phase, a working set is drawn at random from this many times as many violators as it holds.

The very worst tend to be neighbours, and once a few of them have moved the rest have nothing left to do.
"""

# The built-in backends

SMO_WORKING_SET = 512
"""The most variables in one of the compiled SMO solver's own working sets. Their gradients stay in the L1 cache."""
SMO_MARGIN = 0.15
"""``SHRINK_MARGIN`` for the compiled SMO solver. It is less, since that solver checks every variable in each round."""
SMO_LEAST_FACE = 2048
"""The number of free variables that each thread's active-set method may factorise (in 35 MB), even if the thread's
share of ``cache_size`` is smaller.
"""
SMO_MOST_SECONDS = 0.012, 0.5
"""The most expected seconds for SMO to solve a program in one call, on one thread, if K is not stored. A longer one
goes in working sets, which use all cores. The second figure is for a program in a batch of several, or with a linear
kernel and few features. The first is for any other.
"""
SMO_MOST_VARIABLES = 100_000
"""A program with more variables is never given to SMO in one call, since even judging its cost would copy the data."""
SMO_ROW_SHARE = 0.6
"""The share of K's entries that a typical SMO solve computes, counting those for its certificate."""
SMO_LINEAR_ROW_SHARE = 0.2
"""``SMO_ROW_SHARE`` for a linear kernel with short rows. It is optimistic, since ``ipm`` takes over from a solve that
overruns.
"""
SMO_UNPAIRED_SECONDS = 4e-6
"""The seconds that each variable adds to SMO's expected time, if the kernel is linear and there is no equality."""
SMO_TASK_WORK = 2e5, 2e8
"""The least and the most nanoseconds of expected work in the programs that a thread gets in one call of SMO. Less is
not worth waking a thread for, and more would delay Ctrl-C.
"""
SMO_SIZES_ON_DEMAND = 512, 2000
"""Where single rows of K are cheap: the number of variables in a working set that SMO is given, and the most variables
in play that it gets as a single working set. Both are larger than for other backends, since SMO computes only the
kernel rows of variables that move.
"""
SMO_STEPS_PER_VARIABLE = 20
"""SMO leaves a working set after this many steps for each variable, since by then other variables deserve a turn. An
exact solve gets ten times as many.
"""
DCD_PENALTY = 0.01
"""The weight ρ with which dual coordinate descent (DCD) penalises a breach of the equality, as a share of the mean
‖x‖². A larger ρ shortens each step, and a smaller one slows the convergence of the intercept.
"""
DCD_RELAXATION = 1.3
"""Each DCD step is this many times as long as the one that minimises, which saves up to a third of the sweeps."""
DCD_SHRINK_MARGIN = 0.15
"""DCD sets a variable aside if its gradient holds it at its bound by this share of the last sweep's worst violation."""
DCD_CHECK_CUT = 0.003
"""DCD checks all variables when the gap over those in play has fallen to this share of the gap at the last check."""
DCD_PATIENCE = 150, 30
"""Newton's method takes over from DCD if the gap has not fallen tenfold in the work of this many sweeps over all rows.
The second figure is for a squared loss.
"""
DCD_THREAD_ENTRIES = 30_000
"""DCD solves a batch on one thread if X has fewer entries than this. Threads would only queue for the GIL."""
DCD_MOST_REFINED = 300
"""The most free variables (on wide data) or non-zero weights (under an L1 penalty) in a DCD answer that is refined.
With more, refinement would take more time and memory than the solve did.
"""
IPM_CHUNK_ROWS = 16_384
"""The most variables in each of the chunks that the interior-point solver shares among threads. That is enough to be
worth a thread's turn, and few enough that every core gets a chunk.
"""
IPM_CACHED_ENTRIES = 60_000
"""How many entries of a dense X are scaled at a time to form Xᵀ diag(θ) X. They stay in a core's cache until used."""

# Refinement, whose work is counted in multiplications

REFINEMENT_WORK = 4e11
"""The most multiplications that refining one answer may take: some ten seconds."""
CALL_WORK = 2e6
"""The number of multiplications that take about as long as Python's overhead in one step of refinement."""
FACE_FACTOR_ENTRIES = 20_000_000
"""For a linear kernel, the most entries in the free variables' rows of X that are made dense and factorised."""
FACE_FACTOR_WIDTH = 40
"""Up to this many features, factorising those rows of X is quicker than forming their block of K."""
POLISH_VARIABLES = 1000
"""The most support vectors for which refinement takes a last step in extended precision. BLAS cannot speed that up."""
