"""The blocking I/O layer, which performs the steps that `_core` yields. `_asyncio` mirrors it."""
