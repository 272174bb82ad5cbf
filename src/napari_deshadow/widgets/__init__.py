"""The napari widgets. They read controls, start jobs and show results; torch loads in the jobs."""
