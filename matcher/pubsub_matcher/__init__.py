"""The subscription index, and the server for the proxy's link. Internal."""
