"""The asyncio I/O layer. `_blocking` mirrors it; what they decide is in `_core`."""
