"""A policy's file and its ONNX model, held against the policy itself."""

import numpy as np
import onnxruntime

import fqi_jax as fj


def assert_exported_alike(policy, frame, path, masks=None):
    fj.save(path / "policy.fqi", policy)
    fj.export_onnx(path / "policy.onnx", fj.load(path / "policy.fqi"))
    session = onnxruntime.InferenceSession(path / "policy.onnx")
    feed = {
        name: frame[name].to_numpy(object if text else float)
        for name, text in policy.advisor.kinds.items()
    }
    feed |= {} if masks is None else {policy.advisor.schema.roles.allowed: masks}
    labels, values = session.run(None, feed or {"rows": np.arange(len(frame))})
    np.testing.assert_allclose(values, policy.values(frame, masks), rtol=2e-3, atol=2e-3)
    assert (labels == policy.act(frame, masks).astype(str)).mean() > 0.995
