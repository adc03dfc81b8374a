"""Support vector machines with a proof of optimality, from one CVXPY dual on any backend.

``__init__.pyi`` lists the public names. Each is imported on first use, so that the command line starts without
scikit-learn or CVXPY.
"""

import lazy_loader

from dualsvm.storage import old_pickles

__version__ = "0.3.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

old_pickles.install()
