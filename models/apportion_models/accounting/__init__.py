"""What each team used, paid and lost: measured in each tick, and added up by the hour."""
