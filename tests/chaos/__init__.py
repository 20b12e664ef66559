"""The fault run and its checker. docs/faults.md says what they do, and how to run them."""
