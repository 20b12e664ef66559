"""All that an adapter may ask of the broker. Roles are checked here."""
