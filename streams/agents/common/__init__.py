"""Record validation, internal records and replicated state that the agents share."""
