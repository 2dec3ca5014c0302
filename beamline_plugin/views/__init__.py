"""Pictures of a `Status`: the live page, the live figure, the report and the terminal. None of them holds analysis."""
