"""Penalised GLMs on a small basis of the columns."""
