"""The hooks, and the loading of plugins."""
