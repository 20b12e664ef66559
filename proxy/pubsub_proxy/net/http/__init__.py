"""An HTTP/1.1 and websocket server, on the parsers of httptools and websockets."""
