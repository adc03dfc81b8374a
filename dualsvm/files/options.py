from dualsvm.data.options import *  # noqa: F403
