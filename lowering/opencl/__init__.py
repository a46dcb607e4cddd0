"""Prints ocl kernels as OpenCL C."""
