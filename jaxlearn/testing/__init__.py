"""`check_rule`, the conformance test for a user's rule.

`check` runs the stages in order: `cases` builds the inputs, `tracing` checks each method abstractly, `reference_loop`
runs the rule, and `invariants` and `agreement` check the runs. All stages report to a `violations.ViolationCollector`.
"""
