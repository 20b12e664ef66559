"""What messages mean: paths, filters, limits, errors and link frames. Internal."""
