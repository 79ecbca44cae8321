"""Tables, and the forms that they are written in."""
