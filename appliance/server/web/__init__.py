"""What only the web UI needs from the server. None of it is a public API."""
