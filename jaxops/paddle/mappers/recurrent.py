"""LSTM, GRU and plain recurrent layers, each direction as one `lax.scan`."""

from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import lax

from jaxops.paddle.function_mapper import register_mapper
from jaxops.paddle.mappers.random import Key, check_dropout_probability, derive_key, sample_dropout_mask
from jaxops.paddle.values import Tensor

State = tuple[Tensor, ...]  # the hidden state, then an LSTM's cell state
Cell = Callable[[Tensor, Tensor, State], State]


def _apply_lstm_cell(input_projection: Tensor, hidden_projection: Tensor, state: State) -> State:
    input_gate, forget_gate, candidate, output_gate = jnp.split(input_projection + hidden_projection, 4, axis=-1)
    cell = jax.nn.sigmoid(forget_gate) * state[1] + jax.nn.sigmoid(input_gate) * jnp.tanh(candidate)
    return jax.nn.sigmoid(output_gate) * jnp.tanh(cell), cell


def _apply_gru_cell(input_projection: Tensor, hidden_projection: Tensor, state: State) -> State:
    input_gates, hidden_gates = jnp.split(input_projection, 3, axis=-1), jnp.split(hidden_projection, 3, axis=-1)
    reset, update = jax.nn.sigmoid(input_gates[0] + hidden_gates[0]), jax.nn.sigmoid(input_gates[1] + hidden_gates[1])
    candidate = jnp.tanh(input_gates[2] + reset * hidden_gates[2])
    return (candidate + update * (state[0] - candidate),)


_CELLS: dict[str, Cell] = {
    "LSTM": _apply_lstm_cell,
    "GRU": _apply_gru_cell,
    "RNN_TANH": lambda input_projection, hidden_projection, _: (jnp.tanh(input_projection + hidden_projection),),
    "RNN_RELU": lambda input_projection, hidden_projection, _: (jax.nn.relu(input_projection + hidden_projection),),
}


@register_mapper("rnn", "Input PreState* WeightList* SequenceLength?", "Out State")
def rnn(
    x: Tensor,
    initial_state: list[Tensor],
    weights: list[Tensor],
    lengths: Tensor | None,
    *,
    key: Key,
    mode: Literal["LSTM", "GRU", "RNN_TANH", "RNN_RELU"] = "RNN_TANH",
    num_layers: int = 1,
    is_bidirec: bool = False,
    input_size: int = 10,
    hidden_size: int = 100,
    dropout_prob: float = 0.0,
    is_test: bool = False,
    seed: int = 0,
) -> tuple[Tensor, list[Tensor]]:
    """The input is (time, batch, features). `weights` has all of the matrices first, then the biases."""
    del input_size, hidden_size  # the shapes of `weights` determine both
    check_dropout_probability(dropout_prob)
    direction_count = 1 + is_bidirec
    scan_count = num_layers * direction_count
    weight_count, state_count = 4 * scan_count, 1 + (mode == "LSTM")
    if len(weights) != weight_count or len(initial_state) != state_count:
        raise ValueError(
            f"`WeightList` has {len(weights)} tensors and `PreState` has {len(initial_state)}, but `mode`={mode!r} "
            f"with `num_layers`={num_layers} and `is_bidirec`={is_bidirec} needs {weight_count} and {state_count}"
        )
    final_states = []
    for layer in range(num_layers):
        if layer and dropout_prob and not is_test:
            mask = sample_dropout_mask(jax.random.fold_in(derive_key(key, seed), layer), dropout_prob, x.shape)
            x = jnp.where(mask, x / ((1 - dropout_prob) or 1), 0)
        outputs = []
        for direction in range(direction_count):
            index = layer * direction_count + direction
            scan_weights = weights[2 * index :][:2] + weights[2 * (scan_count + index) :][:2]
            state = tuple(states[index] for states in initial_state)
            final_state, output = _scan_direction(
                _CELLS[mode], x, state, scan_weights, lengths, reverse=bool(direction)
            )
            final_states.append(final_state)
            outputs.append(output)
        x = jnp.concatenate(outputs, axis=-1)
    return x, [jnp.stack(states) for states in zip(*final_states, strict=True)]


def _scan_direction(
    cell: Cell, x: Tensor, initial_state: State, weights: list[Tensor], lengths: Tensor | None, reverse: bool
) -> tuple[State, Tensor]:
    input_weight, hidden_weight, input_bias, hidden_bias = weights
    # The input projection does not depend on the state, so it is computed for all time steps before the scan.
    input_projections = x @ input_weight.T + input_bias
    recurrent_weight = hidden_weight.T

    def advance_state(state: State, scan_inputs: Any) -> tuple[State, Tensor]:
        input_projection, active = scan_inputs
        new_state = cell(input_projection, state[0] @ recurrent_weight + hidden_bias, state)
        if active is None:
            return new_state, new_state[0]
        masked_state = tuple(jnp.where(active, new, old) for new, old in zip(new_state, state, strict=True))
        return masked_state, jnp.where(active, new_state[0], 0)

    active = None if lengths is None else (jnp.arange(x.shape[0])[:, None] < lengths)[..., None]
    return lax.scan(advance_state, initial_state, (input_projections, active), reverse=reverse)
