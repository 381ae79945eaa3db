"""Pictures of detections and of datasets."""
