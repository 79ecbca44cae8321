"""What is done with a sweep besides running and reporting it."""
