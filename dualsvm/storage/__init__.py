"""Model files in dualsvm's and LIBSVM's formats, exports to ONNX and scikit-learn, and atomic writes."""
