from dualsvm.matrices import *  # noqa: F403
