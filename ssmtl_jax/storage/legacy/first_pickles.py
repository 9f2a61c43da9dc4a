"""Stand-ins for the classes of format 1 whose fields have changed. Each becomes today's object."""

from typing import Any

from ssmtl_jax.ssmtl import em
from ssmtl_jax.storage.legacy import first_model
from ssmtl_jax.storage.legacy.logistic_average import LogisticCandidate
from ssmtl_jax.storage.legacy.second_records import newton_state

Candidate = LogisticCandidate


def _become(stand_in: Any, today: Any) -> None:
    """In place, since `pickle` has already handed the stand-in to its owner."""
    vars(stand_in).update(vars(today))
    stand_in.__class__ = type(today)


class AdaptiveModel:
    def __setstate__(self, fields: dict[str, Any]) -> None:
        if "maps" not in fields:
            raise ValueError(
                "This pickle holds an adaptive model of format 2 without its estimator. Load it "
                "with the release that wrote it, and store it with ssmtl_jax.save."
            )
        _become(self, first_model.build(**fields))


class EMState:
    def __setstate__(self, fields: dict[str, Any]) -> None:
        bound = fields["bound"]
        state = newton_state(fields["update_state"], bound.anchor)
        _become(
            self, em.EMState(fields["params"], fields["objective"], fields["change"], bound, state)
        )
