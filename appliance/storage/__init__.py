"""All SQL. An operation is a plain function of a transaction, written once for both databases."""
