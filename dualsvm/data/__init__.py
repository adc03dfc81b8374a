"""Reading data files, and preparing their columns as features."""
