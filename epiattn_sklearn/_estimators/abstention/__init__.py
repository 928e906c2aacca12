"""When to answer: measures of uncertainty, rules and bounds, on plain arrays."""
