from dualsvm.kernels.compiled import *  # noqa: F403
