"""What keeps programs written against release 0.1 working. Nothing new should use it."""
