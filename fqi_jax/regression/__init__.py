"""Where a model, a loss and a solver meet the rows."""

from fqi_jax.models import FeatureModel, FiniteClass, Model, Tabular
from fqi_jax.regression.autodiff import AutodiffRegression
from fqi_jax.regression.base import Regression
from fqi_jax.regression.linear import LinearRegression
from fqi_jax.regression.tables import EnumeratedRegression, MeanRegression


def regression_for(model: Model) -> type[Regression]:
    if isinstance(model, Tabular):
        return MeanRegression
    if isinstance(model, FiniteClass):
        return EnumeratedRegression
    return LinearRegression if isinstance(model, FeatureModel) else AutodiffRegression
