"""HTTP and websockets: publishing and streams on the event loop, and the rest in Flask."""
