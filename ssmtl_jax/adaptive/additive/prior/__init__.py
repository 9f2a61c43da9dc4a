"""The prior covariance, and the kernels and terms that it is made of. All traceable."""
