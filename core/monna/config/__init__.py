"""What a trial is made of: components, their options, the settings, and the identity that these give it."""
