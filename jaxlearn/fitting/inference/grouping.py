"""Resolve the `by` and `cluster` arguments of a fit into an index for each trial sequence.

A group is a set of trial sequences that share one estimate. A cluster is a set of sequences that may be correlated
with one another, but are independent of all other sequences.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxlearn.core.choices import MISSING, Choices
from jaxlearn.core.errors import InputError, truncate_repr

if TYPE_CHECKING:
    import pandas as pd

Grouping = str | tuple[str, ...] | None
"""No label, one label such as `"subject"`, or several labels whose combinations are the groups."""


class NestedClusters(NamedTuple):
    """Clusters split at the boundaries of groups, and numbered by group, then by original cluster.

    Attributes:
        cluster_indices: The cluster of each trial sequence.
        group_indices: The group of each cluster.
    """

    cluster_indices: np.ndarray
    group_indices: np.ndarray


def validate_grouping(argument_name: str, labels: str | Sequence[str] | None) -> Grouping:
    """Return `labels` as a `Grouping`. A list of one label becomes that label."""
    if labels is None or isinstance(labels, str):
        return labels
    if not (isinstance(labels, list | tuple) and labels and all(isinstance(label, str) for label in labels)):
        raise InputError(
            f"{argument_name} must be a label such as 'subject', or a list of labels, not {truncate_repr(labels)}."
        )
    distinct_labels = tuple(dict.fromkeys(labels))
    return distinct_labels if len(distinct_labels) > 1 else distinct_labels[0]


def list_labels(grouping: Grouping) -> list[str]:
    if grouping is None:
        return []
    return [grouping] if isinstance(grouping, str) else list(grouping)


def describe_grouping(grouping: Grouping) -> str:
    return " and ".join(list_labels(grouping))


def combine_indices(*indices: np.ndarray) -> np.ndarray:
    """Number the combinations of non-negative `indices` that occur, in lexicographic order."""
    combined = np.zeros(len(indices[0]), np.int64)
    for index in indices:
        combined = np.unique(combined * (int(index.max()) + 1) + index, return_inverse=True)[1]
    return combined


def get_group_indices(data: Choices, grouping: Grouping) -> np.ndarray:
    """Return the group of each trial sequence."""
    if not isinstance(grouping, tuple):
        return data.group_sequences(grouping)[1]
    return combine_indices(*(data.group_sequences(label)[1] for label in grouping))


def get_group_labels(data: Choices, grouping: Grouping) -> "pd.Index":
    """Return the groups' labels, in the order of `get_group_indices`."""
    import pandas as pd

    if not isinstance(grouping, tuple):
        return pd.Index(data.group_sequences(grouping)[0], name=grouping)
    first_sequences = np.unique(get_group_indices(data, grouping), return_index=True)[1]
    levels = [labels[indices[first_sequences]] for labels, indices in map(data.group_sequences, grouping)]
    return pd.MultiIndex.from_arrays(levels, names=grouping)


def get_sequence_roles(data: Choices) -> np.ndarray:
    return np.array([setting.role for setting in data.settings])[data.setting]


def count_choices(data: Choices, group_indices: np.ndarray) -> np.ndarray:
    """Return the number of non-missed trials in each group, given the group of each trial sequence."""
    return np.bincount(group_indices, data.count_per_sequence(data.action != MISSING)).astype(int)


def nest_clusters(data: Choices, by: Grouping, cluster: Grouping) -> NestedClusters:
    """Return the intersections of the groups of `by` with the clusters of `cluster`."""
    group_indices = get_group_indices(data, by)
    cluster_indices = get_group_indices(data, cluster)
    cluster_count = cluster_indices.max() + 1
    pairs, pair_indices = np.unique(group_indices * cluster_count + cluster_indices, return_inverse=True)
    return NestedClusters(pair_indices, pairs // cluster_count)


def count_clusters(data: Choices, by: Grouping, cluster: Grouping) -> np.ndarray:
    """Return, for each group of `by`, the number of clusters that contain a choice."""
    clusters = nest_clusters(data, by, cluster)
    return np.bincount(clusters.group_indices, count_choices(data, clusters.cluster_indices) > 0).astype(int)


def validate_cluster(data: Choices, by: Grouping, labels: str | Sequence[str]) -> str | tuple[str, ...]:
    """Return the `cluster` argument `labels`, or raise `InputError` if a group of `by` has only one cluster.

    The default, `"subject"`, is exempt: the standard errors of a single subject treat its trials as independent.
    """
    if (cluster := validate_grouping("cluster", labels)) is None:
        raise InputError("cluster must be a label such as 'subject' or 'session', not None.")
    is_single = count_clusters(data, by, cluster) == 1
    if cluster != "subject" and is_single.any():
        scope = f"{describe_grouping(by)} {get_group_labels(data, by)[is_single].tolist()[0]!r}" if by else "the data"
        raise InputError(
            f"cluster={cluster!r} needs at least 2 clusters for each estimate, but there is 1 in {scope}. "
            "Use cluster='subject', or a coarser by."
        )
    return cluster
