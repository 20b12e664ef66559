"""The protocol of the SELIS clients, as an adapter over the broker."""
