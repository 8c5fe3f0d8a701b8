"""Names the module of each format.

Each has `render(export, text) -> str`, which returns the file's updated text. For a new file,
`text` is empty.
"""

FORMATS = {
    "env": "env",
    "json": "json_file",
    "litellm": "litellm",
    "hermes": "hermes",
    "agents-md": "agents_md",
}
