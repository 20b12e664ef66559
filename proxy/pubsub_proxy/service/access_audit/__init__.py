"""The access audit: who could have seen an org's retained events that match a filter."""
