"""The broker's front: TLS, identity, the sealed log and routing. Internal."""
