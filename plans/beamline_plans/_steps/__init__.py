"""The small steps of a plan: moves, beam checks, events and interruptions."""
