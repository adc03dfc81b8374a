"""From a data file to a model file, with cross-validation if it is asked for."""
