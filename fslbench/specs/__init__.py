"""What a run is: as a user asks for it, and as it is resolved."""
