"""Scoring detections: AP, the matches behind it, the best threshold, and comparisons."""
