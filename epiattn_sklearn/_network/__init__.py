"""The networks, their trainer, the fitted models, and the stages of a fit."""
