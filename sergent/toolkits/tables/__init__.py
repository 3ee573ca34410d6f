"""Five tools that serve any Scene of Tables."""
