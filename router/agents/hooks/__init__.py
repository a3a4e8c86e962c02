"""Claude Code's hooks. Each is a new process that has to answer at once, so slow imports are lazy."""
