"""Where pickles of the first release look for their certificates."""

from dualsvm.certificate.gap import certify
from dualsvm.certificate.verdict import CONDITIONS, DEFAULT_TOL, MOST_ROUNDING, Certificate, judge

__all__ = ["CONDITIONS", "DEFAULT_TOL", "MOST_ROUNDING", "Certificate", "certify", "judge"]
