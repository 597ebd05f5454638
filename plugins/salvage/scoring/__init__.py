"""The model in service, and how far its answers can be trusted."""
