"""What a trial keeps of its rounds beside the curves, in a space that does not grow with them."""
