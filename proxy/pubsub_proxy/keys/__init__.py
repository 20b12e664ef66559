"""The broker's folder, and where a proxy's keys and trusted settings come from."""
