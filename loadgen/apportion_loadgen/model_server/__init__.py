"""A stand-in for vLLM, which needs no GPU. It runs no model, and sleeps for as long as each step would take."""
