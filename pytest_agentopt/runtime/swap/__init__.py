"""Changes the model of an agent's calls as they leave, in an eval and in production alike.

`sender.py` handles each call. It finds the tasks in force (`context.py`) and the call's role
(`matching.py`), and then rewrites the request (`rewrite.py`).
"""
