"""Taking over from the TypeScript plugin (the peer)."""
