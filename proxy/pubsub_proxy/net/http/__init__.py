"""HTTP and websockets on uvicorn, for the adapters that speak them."""
