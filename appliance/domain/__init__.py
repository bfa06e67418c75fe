"""Records, events and transition tables. No I/O."""
