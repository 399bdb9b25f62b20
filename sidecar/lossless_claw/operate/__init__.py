"""The operator's tasks, shared by the command line and the chat command."""
