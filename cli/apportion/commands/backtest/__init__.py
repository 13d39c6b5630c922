"""`apportion backtest` shows what Apportion would have done with past traffic."""
