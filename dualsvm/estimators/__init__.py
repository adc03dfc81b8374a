"""The scikit-learn estimators: thin classes that build programs and read their answers."""
