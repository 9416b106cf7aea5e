"""Trains a bidirectional LSTM with dropout and CTC to write down strings of two to five spoken digits.

python examples/train_ctc.py train.npz test.npz [--device cuda] [--with-pytorch]

An .npz holds single digits: `values` (frames x features), `offsets` (recordings + 1) and `labels`. The strings
are joined from them at random, and the network is never told where a digit begins.
"""

import argparse
import math
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import ricci

# Class 0 is the blank. Three frames make one step of the network.
CLASSES, STACKED, TEST_STRINGS, CLIP = 11, 3, 1000, 1.0

NETWORK = """
use lstm, ctc
h = blstm(x, W, R, b)
kept[s,t,u] = h[s,t,u] * (uniform(seed, s, t, u) >= dropout) / (1 - dropout)
z[s,t,k] = d[k] + sum[u](V[k,u] * kept[s,t,u])
"""
LOSS = """
log_p[s,t,k] = z[s,t,k] - logsumexp[j](z[s,t,j])
each = ctc(log_p, y)
loss = mean[s](each[s])
"""
loss = ricci.formula(NETWORK + LOSS)
best_classes = ricci.formula(NETWORK + "best[s,t] = argmax[k](z[s,t,k])")
# The edit distance. The strings start with a blank, so that none is empty.
count_errors = ricci.formula("""
    scan i, j {
      before D[s,i,j] = i + j + 2
      D[s,i,j] = min(D[s,i-1,j] + 1, D[s,i,j-1] + 1, D[s,i-1,j-1] + (heard[s,i] != said[s,j]))
    }
    errors = sum[s](D[s,end,end])
""")


class Network(Protocol):
    def learn(self, x: ricci.Ragged, y: ricci.Ragged, rate: float) -> float: ...
    def listen(self, x: ricci.Ragged) -> list[Any]: ...


class InRicci:
    def __init__(self, weights: dict[str, Any], options: argparse.Namespace) -> None:
        self.params = ricci.Params(weights, dtype="float32", device=options.device)
        self.optimizer, self.gradient = ricci.Adam(self.params, clip_norm=CLIP), self.params.copy()
        self.device, self.dropout, self.steps = options.device, options.dropout, 0

    def learn(self, x: ricci.Ragged, y: ricci.Ragged, rate: float) -> float:
        self.steps += 1
        self.optimizer.lr = rate
        x, y = x.to(self.device), y.to(self.device)
        value, _ = loss.value_and_grad(
            self.params, x=x, y=y, seed=self.steps, dropout=self.dropout, out=self.gradient
        )
        self.optimizer.step(self.gradient)
        return float(value)

    def listen(self, x: ricci.Ragged) -> list[Any]:
        best = best_classes(self.params, x=x.to(self.device), seed=0, dropout=0.0).to("cpu")
        return [np.asarray(row) for row in best]


class InPyTorch:
    """The same network, from the same weights."""

    def __init__(self, weights: dict[str, Any], options: argparse.Namespace) -> None:
        import torch

        torch.manual_seed(options.seed)
        self.torch, self.device, self.dropout = torch, options.device, options.dropout
        self.lstm = torch.nn.LSTM(weights["W"].shape[-1], options.units, bidirectional=True)
        self.output = torch.nn.Linear(2 * options.units, CLASSES)
        given = {"weight_ih": "W", "weight_hh": "R", "bias_ih": "b"}
        for name, parameter in self.lstm.named_parameters():
            own = given.get(name.split("_l0")[0])
            values = weights[own][int(name.endswith("reverse"))] if own else np.zeros(parameter.shape)
            parameter.data[:] = torch.tensor(values).reshape(parameter.shape)
            parameter.requires_grad_(own is not None)
        self.output.load_state_dict({"weight": torch.tensor(weights["V"]), "bias": torch.tensor(weights["d"])})
        self.parameters = list(torch.nn.ModuleList([self.lstm, self.output]).to(self.device).parameters())
        self.optimizer = torch.optim.Adam(self.parameters, fused=True)

    def scores(self, x: ricci.Ragged, dropout: float) -> Any:
        torch, rnn = self.torch, self.torch.nn.utils.rnn
        rows = torch.split(torch.as_tensor(x.values, device=self.device), x.lengths.tolist())
        h = self.lstm(rnn.pack_sequence(list(rows), enforce_sorted=False))[0]
        z = self.output(torch.nn.functional.dropout(h.data, dropout))
        return rnn.pad_packed_sequence(h._replace(data=z.log_softmax(1)))[0]

    def learn(self, x: ricci.Ragged, y: ricci.Ragged, rate: float) -> float:
        torch = self.torch
        labels, lengths, counts = (torch.tensor(values) for values in (y.values, x.lengths, y.lengths))
        total = torch.nn.functional.ctc_loss(
            self.scores(x, self.dropout), labels.to(self.device), lengths, counts, reduction="sum"
        )
        self.optimizer.zero_grad()
        torch.autograd.backward(total / len(x))
        torch.nn.utils.clip_grad_norm_(self.parameters, CLIP)
        self.optimizer.param_groups[0]["lr"] = rate
        self.optimizer.step()
        return float(total.detach()) / len(x)

    def listen(self, x: ricci.Ragged) -> list[Any]:
        with self.torch.no_grad():
            best = self.scores(x, 0).argmax(2).T.cpu().numpy()
        return [row[:length] for row, length in zip(best, x.lengths, strict=True)]


class Recordings:
    def __init__(self, path: Path, like: "Recordings | None" = None) -> None:
        with np.load(path) as file:
            values, offsets, self.digits = file["values"].astype("float32"), file["offsets"], file["labels"]
        self.mean: Any = like.mean if like else values.mean(0)
        self.scale: Any = like.scale if like else values.std(0)
        self.frames = np.split((values - self.mean) / self.scale, offsets[1:-1])

    def strings(self, rng: np.random.Generator, count: int) -> tuple[ricci.Ragged, ricci.Ragged]:
        """Their steps, and their classes."""
        picks = [rng.integers(0, len(self.digits), rng.integers(2, 6)) for _ in range(count)]
        joined = [np.concatenate([self.frames[n] for n in pick]) for pick in picks]
        steps = [row[len(row) % STACKED :].reshape(len(row) // STACKED, -1) for row in joined]
        return ricci.ragged(steps), ricci.ragged([self.digits[pick] + 1 for pick in picks])


def first_weights(features: int, units: int, seed: int) -> dict[str, Any]:
    rng = np.random.default_rng(seed)
    shapes = {"W": (2, 4, units, features), "R": (2, 4, units, units), "b": (2, 4, units)}
    shapes |= {"V": (CLASSES, 2 * units), "d": (CLASSES,)}
    return {name: rng.uniform(-1, 1, shape) / math.sqrt(units) for name, shape in shapes.items()}


def train(network: Network, data: Recordings, options: argparse.Namespace) -> Iterator[float]:
    rng = np.random.default_rng(options.seed)
    for step in range(options.steps):
        rate = options.rate * (1 + math.cos(math.pi * step / options.steps)) / 2
        yield network.learn(*data.strings(rng, options.batch), rate)


def digit_error_rate(network: Network, test: Recordings) -> float:
    """Each step takes its best class. Then repeats are merged, and blanks dropped."""
    x, y = test.strings(np.random.default_rng(0), TEST_STRINGS)
    heard = [np.r_[0, row[(row > 0) & (np.diff(row, prepend=0) != 0)]] for row in network.listen(x)]
    errors = count_errors(heard=ricci.ragged(heard), said=ricci.ragged([np.r_[0, row] for row in y]))
    return int(errors) / len(y.values)


def main(arguments: list[str] | None = None) -> dict[str, float]:
    """Gives the digit error rate of each network."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--with-pytorch", action="store_true", help="trains the same network there too")
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--batch", type=int, default=16, help="strings in a step")
    parser.add_argument("--units", type=int, default=64, help="each way")
    parser.add_argument("--dropout", type=float, default=0.2)
    parser.add_argument("--rate", type=float, default=1e-2, help="of Adam, which falls to 0 along a cosine")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    try:
        data = Recordings(options.train)
        test = Recordings(options.test, data)
    except (OSError, KeyError, ValueError) as error:
        parser.error(str(error))
    weights = first_weights(STACKED * len(data.mean), options.units, options.seed)
    networks: dict[str, Network] = {"Ricci": InRicci(weights, options)}
    if options.with_pytorch:
        networks["PyTorch"] = InPyTorch(weights, options)
    rates = {}
    for name, network in networks.items():
        start, losses = time.perf_counter(), []
        for value in train(network, data, options):
            losses.append(value)
            if len(losses) % 100 == 0:
                print(f"{name}, step {len(losses)}: loss {np.mean(losses[-100:]):.4f}", flush=True)
        seconds = time.perf_counter() - start
        rates[name] = digit_error_rate(network, test)
        print(f"{name}: digit error rate {100 * rates[name]:.2f}%, trained in {seconds:.1f} s")
    return rates


if __name__ == "__main__":
    main()
