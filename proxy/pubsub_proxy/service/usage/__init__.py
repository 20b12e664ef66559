"""What orgs use of the broker, and how far behind their consumers are."""
