"""Where pickles of the first release look for their certificates."""

from dualsvm.certificate import Certificate as Certificate
