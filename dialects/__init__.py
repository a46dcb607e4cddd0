"""The nn, buf and ocl dialects, and the layout algebra that their types carry."""
