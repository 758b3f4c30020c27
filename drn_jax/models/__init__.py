"""The primal and dual networks, and the operations that they are made of."""
