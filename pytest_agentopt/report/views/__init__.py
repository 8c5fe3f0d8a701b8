"""Shows a result as terminal text, JSON, CSV, Markdown or a page."""
