"""The way back from a summary or a question to the exact words."""
