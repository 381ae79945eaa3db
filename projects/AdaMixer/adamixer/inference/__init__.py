"""From images and videos to detections: both predictors, and what they share."""
