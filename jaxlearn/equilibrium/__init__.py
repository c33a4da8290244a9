"""Nash equilibria, logit equilibria, and the rest points of the expected motion with their stability.

`nash.find_nash` matches the exact `vertices` of two players in `vertex_pairs`, and uses `lemke_howson` in large games.
`qre.trace_qre` follows its branch by `continuation`.

`equilibria` finds the roots of the drift. `autonomous_model` reduces the model to a `Match` with a time-independent
drift. Its roots come from `replicator_roots`, which builds on the same vertices; from `planar`, which is exact for
linear learners in 2x2 games; or else from the numerical `search`. `stability` classifies each root from the Jacobian
that `linearization` evaluates.
"""
