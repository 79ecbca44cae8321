"""Reading the user's code and files, so that a trial's id covers them."""
