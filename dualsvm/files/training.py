from dualsvm.data.training import *  # noqa: F403
