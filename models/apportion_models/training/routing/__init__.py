"""This package learns a router from the log of routed Jobs, and judges its trial."""
