"""Route Jobs: the dispatcher releases them, and the surveyor does everything that may be slow."""
