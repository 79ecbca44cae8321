"""What is found out about a trial before it trains: what its settings mean, whether they fit, and what it will cost."""
