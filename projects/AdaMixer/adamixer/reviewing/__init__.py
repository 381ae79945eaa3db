"""Finding likely mistakes in labels. `job.review` does it all."""
