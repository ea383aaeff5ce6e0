"""Policy trees for control and games: training them, and acting with them."""
