"""A marker's `dataset` as rows, with one file for each format."""
