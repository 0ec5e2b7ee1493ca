"""Group a list of models by the work that they can share."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence

from convexreg.errors import InputError
from convexreg.problem.candidates import separate_candidates
from convexreg.problem.model import Model


def to_model_list(models: Iterable[Model] | Model) -> list[Model]:
    """Return `models` as a list that is not empty."""
    models = list(models) if isinstance(models, Iterable) else [models]
    if not models:
        raise InputError("The list of models is empty.")
    return separate_candidates(models)


def group_indices[Item](items: Sequence[Item], key: Callable[[Item], Hashable]) -> list[list[int]]:
    """Return the indices of `items`, grouped by `key`."""
    groups = defaultdict(list)
    for index, item in enumerate(items):
        groups[key(item)].append(index)
    return list(groups.values())


def group_by_path(models: Sequence[Model]) -> list[list[int]]:
    """Return the indices of the models that differ in strength alone, the most regularized first."""

    def get_sort_key(index: int) -> float:
        strength = models[index].strength
        return -strength.regularization_rank if strength else 0.0

    groups = group_indices(models, lambda model: model.path_key)
    return [sorted(indices, key=get_sort_key) for indices in groups]


def ungroup[Result](groups: Sequence[list[int]], results: Iterable[Iterable[Result]]) -> list[Result]:
    """Return the `results` of each group's items in the order of the items."""
    by_index: dict[int, Result] = {}
    for indices, group_results in zip(groups, results, strict=True):
        by_index.update(zip(indices, group_results, strict=True))
    return [by_index[index] for index in range(len(by_index))]


def map_groups[Item, Result](
    items: Sequence[Item], key: Callable[[Item], Hashable], function: Callable[[list[Item]], Iterable[Result]]
) -> list[Result]:
    """Apply `function` to each group of items with equal keys. The results are in the order of `items`."""
    groups = group_indices(items, key)
    return ungroup(groups, (function([items[index] for index in indices]) for indices in groups))
