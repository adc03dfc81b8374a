from dualsvm.certificate.rounding import *  # noqa: F403
