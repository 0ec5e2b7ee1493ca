"""Metadata routing for the estimators that cross-validate."""

from __future__ import annotations

from typing import Any

from sklearn import get_config
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing

from convexreg._utils.arrays import Array
from convexreg.errors import InputError
from convexreg.estimators.base import CertifiedEstimator


def is_routing_enabled() -> bool:
    return get_config()["enable_metadata_routing"]


class CrossValidatedEstimator(CertifiedEstimator):
    """An estimator whose `fit` passes its extra keyword arguments on to the splitter `cv`.

    With metadata routing enabled, each consumer receives what it requests. Without it, `groups` goes to `cv`.
    """

    cv: Any

    def get_metadata_routing(self) -> MetadataRouter:
        mapping = MethodMapping().add(caller="fit", callee="split")
        return MetadataRouter(owner=self).add_self_request(self).add(splitter=self.cv, method_mapping=mapping)

    def _route_params(self, sample_weight: Array | None, params: dict[str, Any]) -> dict[str, Any]:
        """Return the keyword arguments of each consumer's method, such as `["splitter"]["split"]`."""
        if is_routing_enabled():
            return process_routing(self, "fit", sample_weight=sample_weight, **params)
        if unknown := sorted(params.keys() - {"groups"}):
            raise InputError(
                f"{type(self).__name__}.fit takes {unknown} only under "
                "sklearn.set_config(enable_metadata_routing=True)."
            )
        if params.get("groups") is not None and not hasattr(self.cv, "split"):
            raise InputError(f"`groups` needs a splitter such as GroupKFold as cv; got cv={self.cv!r}.")
        return {"splitter": {"split": {name: value for name, value in params.items() if value is not None}}}

    def _bind_splitter(
        self, cv: Any, X: Any, y: Array, sample_weight: Array | None, params: dict[str, Any]
    ) -> Any:
        """Return `cv` for `select`: its index pairs if any of `params` are routed to it, else itself."""
        split_params = self._route_params(sample_weight, params)["splitter"]["split"]
        return list(cv.split(X, y, **split_params)) if split_params else cv
