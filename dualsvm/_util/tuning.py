"""Thresholds that trade one route's speed against another's. None of them changes a certified, refined answer.

A bound on rounding error does not belong here: it stays beside its derivation.
"""

# Which backend, and how much of the program it gets

WHOLE_VARIABLES = 1000
"""A kernel matrix up to this size (8 MB) is held whole, whatever ``cache_size`` says."""
WHOLE_FACTOR_ENTRIES = 20_000_000
"""Past this, CVXPY's copies of a low-rank factor take gigabytes."""
CHOSEN_WHOLE_VARIABLES = 250
"""Past this, a first-order solver that ``auto`` chose is quicker in working sets."""
CVXPY_LINEAR_VARIABLES = 10_000
CVXPY_LINEAR_ENTRIES = 1_000_000
"""Past either of these, an install without the compiled solvers gives a linear program to ``ipm``."""
SLOW_SECONDS = 0.1
"""Without the compiled solvers, the first fit that is expected to take longer than this says how to get them."""
STIFF_SLOWDOWN = 100
"""How much longer a first-order method is expected to take at a hard margin or a huge C."""
WIDE_ENTRY_COST = 2e-10
WIDE_MOST_FILLED = 100
"""With a wide linear kernel, working sets take this many more seconds for each entry of K and of a row."""
MOST_LARGE_ATTEMPTS = 3
"""Each attempt on a large program can take minutes, and a fourth backend seldom succeeds where three failed."""

# Batches

BATCH_VARIABLES = 2_000_000
"""A batch's arrays and its certificate's take about 200 bytes for each variable."""
ENTRIES_PER_VARIABLE = 24
SMALL_BATCH = 50_000
"""A one-vs-rest batch holds one variable for every ENTRIES_PER_VARIABLE entries of X, or SMALL_BATCH if more."""
OVERRUN = 2.0
"""A batch's backend is left after this many times what the next one is expected to take."""
CHEAP_ENTRY = 3.0
TINY_PROGRAM = 256
SMALL_MATRIX = 1200
"""If an entry of K costs over CHEAP_ENTRY nanoseconds, SMO gets all of K in advance when its programs have at most
TINY_PROGRAM variables, or the matrix at most SMALL_MATRIX rows."""
SHORT_ROW = 32
"""A row of K with no more entries than this takes longer to start than to compute."""

# Leave-one-out

LEFT_OUT_VARIABLES = 100_000
"""Enough to hide the Python around a batch, and few enough that its arrays stay in the processor's cache."""
PIVOTS_FROM_ENTRIES = 20_000
"""With fewer entries of K in the free variables' rows, solving afresh is quicker than sharing their inverse."""

# Presolve

MERGE_FROM_VARIABLES = 2 * WHOLE_VARIABLES
"""Past this, finding duplicate rows costs less than solving for them."""
DENSE_COPY_ENTRIES = 20_000_000
"""Centring makes sparse data dense, which is worth the memory only up to here."""

# Retries of a direct backend

MOST_SCALINGS = 4
MOST_REDUCTIONS = 6
"""How many scalings, and how many reduced problems, a backend is given before its next set of options is tried."""

# Working sets and shrinking

HANDOVER_GAP = 1e-4
"""From this gap on, refinement usually finishes the job sooner than more working sets would."""
SMALL_HANDOVER_GAP = 1e-2
"""The same for a program that is one working set, where pivots are cheap and another round is not."""
FLOAT32_FROM_VARIABLES = 2000
"""Past this, iterating in float32 saves more than computing the last gradients again in float64 costs."""
MOST_REDUCED_SOLVES = 4
"""The exact solve of the reduced problem is repeated, up to this often, if a variable outside it turns out wrong."""
MOST_TIGHTENING = 1e-3
"""The violation is cut to no less than this share before the gap is looked at again."""
WORKING_SET_CUT = 0.1
"""A working set is solved until its violation is this share of the current one. More would soon be undone."""
UNSHRINK_CUT = 0.05
"""The variables that were set aside are checked when the violation has fallen to this share."""
SHRINK_MARGIN = 0.35
"""A variable is set aside if its bound holds by this share of the violation."""
SHRINK_MOST_KEPT = 0.6
"""Shrinking is only worth its bookkeeping if it leaves less than this share in play."""
EARLY_VIOLATION = 0.2
"""While the violation is above this share of the scores' scale, most variables are still finding their bound."""
EARLY_SPREAD = 32
"""Until then, a working set is drawn from this many times as many violators as it holds.

The very worst tend to be neighbours, and once a few of them have moved the rest have nothing left to do.
"""

# The built-in backends

SMO_WORKING_SET = 512
"""The most variables that the compiled solver steps on at once. Their gradients stay in the first-level cache."""
SMO_MARGIN = 0.15
"""As ``SHRINK_MARGIN``, but less, since the compiled solver looks at every variable again in each round."""
SMO_LEAST_FACE = 2048
"""Threads divide the memory for the active-set method, but each may factorise this many variables, in 35 MB."""
SMO_MOST_SECONDS = 0.012, 0.5
"""Past these expected seconds, a program goes in working sets, which use all cores. The first figure is for a single
program with a kernel, and the second for a linear one or one of a batch."""
SMO_MOST_VARIABLES = 100_000
"""A longer program is not even considered for one call, since judging its cost would copy the data."""
SMO_ROW_SHARE = 0.6
"""The share of K that a typical solve computes, counting its certificate."""
SMO_LINEAR_ROW_SHARE = 0.2
"""The same for a linear program. It is hopeful, since ``ipm`` takes over from a solve that overruns."""
SMO_UNPAIRED_SECONDS = 4e-6
"""What each variable adds to that, in a linear program with no equality."""
SMO_TASK_WORK = 2e5, 2e8
"""The least and the most nanoseconds of work in one call on a run of programs. Less is not worth waking a thread
for, and more would delay Ctrl-C."""
SMO_SIZES_ON_DEMAND = 512, 2000
"""The size of a working set, and the most unshrunk variables that are solved as a single one. These are larger than
other backends', since SMO computes only the kernel rows of variables that move."""
SMO_STEPS_PER_VARIABLE = 20
"""A working set is left after this many steps a variable, since by then others deserve a turn."""
DCD_PENALTY = 0.01
"""The augmented Lagrangian's ρ, as a share of the mean ‖x‖². More shortens each step, and less slows b."""
DCD_RELAXATION = 1.3
"""Each step is this many times the one that minimises, which saves up to a third of the sweeps."""
DCD_SHRINK_MARGIN = 0.15
"""A variable is set aside if its bound holds by this share of the last sweep's worst violation."""
DCD_CHECK_CUT = 0.003
"""All variables are checked when the gap of those in play has fallen to this share of the last true gap."""
DCD_PATIENCE = 150, 30
"""Newton's method takes over after this work, in sweeps over all rows, without a tenfold fall in the gap. The second
figure is for a squared loss."""
DCD_THREAD_ENTRIES = 30_000
"""On fewer entries than this the time goes to Python, which threads would only queue for."""
DCD_MOST_REFINED = 300
"""With more free variables than this, refining a wide program would take more time and memory than solving it did."""
IPM_CHUNK_ROWS = 16_384
"""Enough rows to be worth a thread's turn, and few enough that every core gets some."""
IPM_CACHED_ENTRIES = 60_000
"""This many scaled entries stay in a core's cache until they are multiplied."""

# Refinement, whose work is counted in multiplications

REFINEMENT_WORK = 4e11
"""What refining an answer may take: some ten seconds."""
CALL_WORK = 2e6
"""This takes about as long as the Python around one step."""
FACE_FACTOR_ENTRIES = 20_000_000
"""The most entries of X to make dense and factorise for one face."""
FACE_FACTOR_WIDTH = 40
"""Up to this many columns, factorising X is quicker than forming K."""
POLISH_VARIABLES = 1000
"""The most support vectors for a last step in extended precision, which has no BLAS behind it."""
