"""The door for the bridge: JSON-RPC 2.0 on standard input and output."""
