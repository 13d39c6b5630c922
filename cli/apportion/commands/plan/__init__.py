"""`apportion plan` shows what more or less capacity would be worth."""
