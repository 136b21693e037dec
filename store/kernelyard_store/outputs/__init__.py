"""Output records, their resolution into nbformat outputs, artifacts and published files."""
