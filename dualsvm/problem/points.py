"""The operators under their former names."""

from dualsvm.kernels import operators

Points = operators.KernelOperator
LinearPoints = operators.FactorOperator
KernelPoints = operators.TileOperator
StoredPoints = operators.StoredOperator
ExtendedPoints = operators.ExtendedOperator
