"""Latency objectives of Pyrra, Sloth and OpenSLO, and the apps that they are about."""
