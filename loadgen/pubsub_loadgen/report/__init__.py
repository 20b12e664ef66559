"""Turns the results of experiments into Markdown tables, plots and a JSON file."""
