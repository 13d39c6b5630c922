"""`apportion report`: what each team used, paid and lost."""
