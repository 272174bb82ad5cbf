"""Parse and edit EXIF, XMP, ICC, Photoshop and georeferencing metadata."""
