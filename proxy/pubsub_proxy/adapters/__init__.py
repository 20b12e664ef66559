"""One package for each protocol. Each turns bytes into calls of the service layer, and back."""
