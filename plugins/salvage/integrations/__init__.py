"""Adapters to other tools. Each imports its tool's client, so each is imported only when it is used."""
