"""The LLM gateway. Only `offer` and `mount` are imported before its first request."""
