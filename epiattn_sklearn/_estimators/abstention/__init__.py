"""When to answer: measures of doubt, rules and their bounds, on plain arrays."""
