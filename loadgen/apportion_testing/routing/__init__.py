"""Sites, Jobs and contention in virtual time, for comparing routers."""
