"""What a message crosses on its way: codecs, and the noise of differential privacy."""
