"""The sealed log: a hash chain of encrypted records, on a store that is not trusted."""
