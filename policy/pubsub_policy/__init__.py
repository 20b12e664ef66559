"""Who may see which event, and which fields of it. Internal."""
