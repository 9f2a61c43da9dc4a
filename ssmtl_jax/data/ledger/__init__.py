"""The labels that a model holds, for one output or many, and which row of a call is which.

A row is one that the model has if its id says so, if the call is the model's table in its order,
or if its values are too fine for another row to share them. Nothing else is guessed. On the host.
"""

from ssmtl_jax.data.ledger.keys import NONE
from ssmtl_jax.data.ledger.labels import Ledger, Mode

__all__ = ["NONE", "Ledger", "Mode"]
