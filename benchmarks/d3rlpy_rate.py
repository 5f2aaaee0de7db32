"""Print d3rlpy's DQN updates per second on one thread: `d3rlpy_rate.py mlp|nature UPDATES`."""

import sys
import time

import d3rlpy
import numpy as np
import torch

ROWS, ACTIONS, BATCH = 2000, 6, 32


def rate(network: str, updates: int) -> float:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # as XLA does
    rng = np.random.default_rng(0)
    obs: np.ndarray
    if network == "mlp":
        obs, scaler = rng.normal(size=(ROWS, 8)).astype(np.float32), None
    else:
        obs = rng.integers(256, size=(ROWS, 4, 84, 84), dtype=np.uint8)
        scaler = d3rlpy.preprocessing.PixelObservationScaler()
    reward = rng.random(ROWS)
    data = d3rlpy.dataset.MDPDataset(obs, rng.integers(ACTIONS, size=ROWS), reward, reward > 0.99)
    # Its default encoders are the 2 x 256 MLP and the Nature CNN without padding.
    agent = d3rlpy.algos.DQNConfig(batch_size=BATCH, observation_scaler=scaler).create()
    agent.build_with_dataset(data)
    best = float("inf")
    for _ in range(3):
        began = time.perf_counter()
        for _ in range(updates):
            agent.update(data.sample_transition_batch(BATCH))
        best = min(best, time.perf_counter() - began)
    return updates / best


if __name__ == "__main__":
    print(rate(sys.argv[1], int(sys.argv[2])))
