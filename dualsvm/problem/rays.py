from dualsvm.certificate.farkas import *  # noqa: F403
