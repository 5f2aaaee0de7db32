"""A policy as an ONNX model: raw columns in, and the action's label and the values out."""

from fqi_jax._files import PathLike, atomic
from fqi_jax.logs.policy import TablePolicy


def export_onnx(path: PathLike, policy: TablePolicy) -> None:
    """Write a table or a feature model from `fit_log`. docs/serving.md describes the model."""
    if not isinstance(policy, TablePolicy):
        raise ValueError("only a policy that was fitted to a log can be exported")
    try:
        from fqi_jax.logs.output.onnx.policy import as_model
    except ModuleNotFoundError:
        raise ModuleNotFoundError("exporting needs: pip install 'fqi-jax[onnx]'") from None
    model = as_model(policy.advisor)
    with atomic(path) as file:
        file.write(model.SerializeToString())
