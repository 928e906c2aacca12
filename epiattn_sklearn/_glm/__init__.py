"""Objectives, and the penalised GLMs that pilots, tests and intervals rest on."""
