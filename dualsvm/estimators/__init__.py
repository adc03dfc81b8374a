"""The scikit-learn estimators. ``base.py`` is the place to start reading, and ``fitting.py`` has the route of a fit."""

from .base import BaseSVM, build_problems, validated
from .classifiers import SVC, NuSVC
from .decision import TIE_STEPS, DecisionFunction, rounded
from .fitting import Fit, fit_problems, run_all
from .pairs import MOST_CLASSES, by_pair, libsvm_sign, reported_sign, sides_of_pairs
from .path import c_path, with_values
from .problems import Problem, ProblemSet, problem_sets
from .record import Solved, assembled
from .specs import LOSSES, MODELS, ModelSpec
from .training import Training, checked_weights
from .validation import check_parameters, input_errors, settings_of
