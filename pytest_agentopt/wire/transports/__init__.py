"""Holds one adapter for each HTTP library, or "stack".

No adapter imports its stack. Each is handed the module once the agent has imported it.
"""
