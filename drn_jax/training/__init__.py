"""The losses, the step and the loop that training and adaptation share."""
