"""The regression gate: suites, baselines and drift."""
