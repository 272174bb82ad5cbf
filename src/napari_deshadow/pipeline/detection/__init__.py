"""Shadow detection at three scales, and Otsu's threshold."""
