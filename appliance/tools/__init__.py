"""What an agent can do: the `@tool` decorator, and how tools are called."""
