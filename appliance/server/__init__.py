"""The HTTP interface. Quart is slow to load, so `listener`, `protocol`, `settings` and `tokens` do without it."""
