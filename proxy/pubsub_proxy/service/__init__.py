"""All that an adapter may ask of the broker. `gateway` is the way in; `roles` checks each role."""
