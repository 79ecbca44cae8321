"""`monna audit`: probes a rule, runs a frozen sweep on it, and places it among the built-ins."""
