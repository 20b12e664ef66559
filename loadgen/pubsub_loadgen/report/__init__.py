"""Turns the results of experiments into tables, plots and a record of the run."""
