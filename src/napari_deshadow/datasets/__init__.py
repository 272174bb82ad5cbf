"""Find the samples of a dataset, derive their masks, and build training batches."""
