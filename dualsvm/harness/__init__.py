"""Judging answers: comparisons, suites, baselines and audits."""
