"""Proofs: that an answer is optimal, or that a program has none."""

from dualsvm.problem.certificate.gap import certify, certify_batch, certify_chunks
from dualsvm.problem.certificate.verdict import DEFAULT_TOL, Certificate, Certificates

__all__ = ["DEFAULT_TOL", "Certificate", "Certificates", "certify", "certify_batch", "certify_chunks"]
