"""The blocking I/O layer. `_asyncio` mirrors it; what they decide is in `_core`."""
