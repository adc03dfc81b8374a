"""Model files, dualsvm's and LIBSVM's, and atomic writes."""
