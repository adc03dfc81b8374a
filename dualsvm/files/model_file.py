from dualsvm.storage.model_file import *  # noqa: F403
