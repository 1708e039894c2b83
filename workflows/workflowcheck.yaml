# Functions that workflowcheck suspects, and that are deterministic.
decls: {}
