from dualsvm.kernels import convexity

feature_points = convexity.kernel_operator
