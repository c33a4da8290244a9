"""Read observed choices from DataFrames, files and simulated runs.

`read.read_choices` runs these steps, each in its own module:

1. `sources` opens the files as one `table.TrialTable`, with `otree` and `ztree` for those programs' exports.
2. `columns` resolves each argument to the table's columns.
3. `trial_keys`, `treatments`, `groups` and `roles` identify each row's subject, round, game, partners and player.
4. `outcomes` encodes the actions with `actions`, and checks the payoffs with `payoffs`. `foregone` adds the payoffs of
   the other actions.
5. `sequences` sorts the rows into trial sequences, and builds the `Choices`.

Simulated runs need no parsing, and `runs` converts them directly.
"""

from jaxlearn.io.choices.read import read_choices

__all__ = ["read_choices"]
