"""The selector `auto`, and the statistical model that it decides by."""
