"""Process files and directories of photos. An error in one file does not stop the others."""
