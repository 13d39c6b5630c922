"""Parts of the benchmark of model servers."""
