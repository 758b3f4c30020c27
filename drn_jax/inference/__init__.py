"""The one predictor, and pictures and video through it."""
