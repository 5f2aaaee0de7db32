"""Models map observations to outputs for every action. They know nothing of losses."""

from fqi_jax.models.base import Model
from fqi_jax.models.convolutional import MinAtarCNN, NatureCNN
from fqi_jax.models.features import FeatureModel, Features, Linear
from fqi_jax.models.fourier import Fourier, RandomFourier
from fqi_jax.models.neural import MLP, Neural
from fqi_jax.models.tables import FiniteClass, TableModel, Tabular

__all__ = [
    "MLP",
    "FeatureModel",
    "Features",
    "FiniteClass",
    "Fourier",
    "Linear",
    "MinAtarCNN",
    "Model",
    "NatureCNN",
    "Neural",
    "RandomFourier",
    "TableModel",
    "Tabular",
]
