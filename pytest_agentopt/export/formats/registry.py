"""Each format's module here, with `render(export, text) -> str`. A new file's `text` is empty."""

FORMATS = {
    "env": "env",
    "json": "json_file",
    "litellm": "litellm",
    "hermes": "hermes",
    "agents-md": "agents_md",
}
