"""Tables of the filters, events, policies and requests that tenants send, in any size."""
