"""The fault run and its checker. docs/design/faults.md says what they do, and how to run them."""
