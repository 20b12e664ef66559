"""Authentication: turns a certificate, a bearer token or a ticket into an identity."""
