"""One run, and what uses a finished one."""
