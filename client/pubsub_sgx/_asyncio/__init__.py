"""The asyncio I/O layer, which performs the steps that `_core` yields. `_blocking` mirrors it."""
