"""The Q/DQ pairs of a whole model: finding them, weighing them, and changing them."""
