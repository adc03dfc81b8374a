"""Certificates for models that were fitted elsewhere."""
