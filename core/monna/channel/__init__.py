"""What messages travel in, and what they cross on their way: codecs, and the noise of differential privacy."""
