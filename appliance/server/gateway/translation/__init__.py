"""Between Chat Completions and Messages. Each module is named for the format that it writes."""
