"""The operations that every interface calls, and the outbox."""
