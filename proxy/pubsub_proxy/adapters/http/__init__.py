"""HTTP and websockets: plain ASGI for publishing and streams, Flask for the rest."""
