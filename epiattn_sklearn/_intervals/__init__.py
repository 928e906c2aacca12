"""Effects, predictions and contrasts with their confidence intervals."""
