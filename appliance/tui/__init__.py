"""The terminal UI. `appliance.ui` holds all the state; this package draws it, and turns keys into operations."""
