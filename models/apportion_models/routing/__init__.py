"""This package chooses the site where a Job will finish soonest, after Mehra and Wah's SMALL."""
