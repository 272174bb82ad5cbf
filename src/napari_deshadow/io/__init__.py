"""Read and write images with their metadata. Nothing else in the package decodes a file."""
