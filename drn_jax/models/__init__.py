"""The networks, each a file with a Flax module called `Primal`, and the parts that they share."""
