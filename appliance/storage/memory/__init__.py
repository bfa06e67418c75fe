"""Memory: its documents, their index, and the copies of them that sessions hold."""
