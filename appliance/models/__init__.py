"""Provider wire formats and prices. One call here is one provider attempt."""
