"""Proofs: that an answer is optimal, or that a program has none."""

from dualsvm.certificate.gap import certify, certify_chunks, certify_stack
from dualsvm.certificate.verdict import DEFAULT_TOL, Certificate, Certificates

__all__ = ["DEFAULT_TOL", "Certificate", "Certificates", "certify", "certify_chunks", "certify_stack"]
