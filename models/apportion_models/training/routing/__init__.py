"""Learn a router from the log of routed Jobs, and judge its trial."""
