"""The long run of two linear learners in a 2x2 game, from the transfer operator of their Markov chain.

The state `z` is both players' action probabilities, a point of the unit square. Outcome `e` has probability
`Pr(e | z)` and moves the state by an affine map `φ_e`. The transfer operator is

    (K v)(z) = Σ_e Pr(e | z) v(φ_e(z)).

With `L(z)` the probability that the final unbroken run of one outcome starts now, the unknowns solve

    absorption probability    h = K h            h = 1 on one absorbing face and 0 on the others
    expected lock-in time     T = 1 - L + K T    T = 0 on the absorbing faces
    stationary distribution   w = w K            Σ w = 1

`solve` is the entry point. A call passes through these modules:

1. `chain` extracts the affine maps from the model.
2. `classification` finds the absorbing corners and edges (`faces`). `zero_stimulus` analyzes the special cases.
3. `mesh` discretizes `K` by local polynomial interpolation on the nodes of an `axis` for each player.
4. `absorption` or `stationary` solves the equations with `gth_solver`, on finer meshes until they agree (`refinement`).
5. `assembly` builds the `result`.
"""
