"""Site state replayed from the shots topic, and the model releases built from it."""
