"""What every parent and child needs, whatever the system and without pytest: starting, talking and watching."""
