"""Events as columns, and the kernels that work on them."""
