"""What a proxy tells its operators in numbers. No name or label comes from a tenant."""
