"""Send each Job to the site where it finishes soonest, after Mehra and Wah's SMALL."""
