"""What components are told of their trial and its round, and the state that they keep."""
