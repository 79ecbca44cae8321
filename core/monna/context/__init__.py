"""What rules and attacks may know of the trial around them."""
