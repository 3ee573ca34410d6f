"""What a model may propose, and how its reply is read."""
