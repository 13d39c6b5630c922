"""Route Jobs: the dispatcher releases them, the surveyor reads the sites, and the recorder logs."""
