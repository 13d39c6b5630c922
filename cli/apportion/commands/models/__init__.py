"""`apportion models` lists, promotes, pins and rolls back trained models."""
