"""From a nearly optimal answer to the exact and canonical one."""
