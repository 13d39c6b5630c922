"""The parts of benchmarks/job_bids.py."""
