"""The door for people: the `lcm` command."""
