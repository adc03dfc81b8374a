"""The regression gate: record a suite's answers as a baseline, and check later runs against it for drift."""
