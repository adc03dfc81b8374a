from dualsvm.data.predicting import *  # noqa: F403
