"""What each hook does to a conversation: storing, assembling and compacting."""
