"""Programs in plain JAX, each in the usual idiom of its field."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import cho_solve, solve_triangular
from jax.scipy.stats import multivariate_normal

from benchmarks.programs.data import EMISSION, TRANSITION, sample_key, sample_tracks, sample_weights
from benchmarks.programs.program import Kind, Program, Workload
from benchmarks.support.row import SizeSampler


def build_top_p_sampling(rng: np.random.Generator, sizes: SizeSampler) -> Workload:
    """One token for each sequence, from the likeliest 90% of GPT-2's vocabulary."""

    def sample_tokens(key, logits):
        tokens = lax.broadcasted_iota(jnp.int32, logits.shape, 1)
        negated_logits, tokens = lax.sort_key_val(-logits, tokens)
        probabilities = jax.nn.softmax(-negated_logits)
        is_in_nucleus = jnp.cumsum(probabilities, axis=1) - probabilities < 0.9
        ranks = jax.random.categorical(key, jnp.where(is_in_nucleus, -negated_logits, -jnp.inf))
        return jnp.take_along_axis(tokens, ranks[:, None], axis=1)

    return sample_tokens, (sample_key(rng), rng.normal(0, 3, (sizes.sample_count(16), 50_257)))


def build_beam_search(rng: np.random.Generator, sizes: SizeSampler) -> Workload:
    """Eight steps with four beams. The model is a small embedding, so this measures the decoder around a model."""
    beam_count, vocabulary_size = 4, 32_000

    def decode_sequences(embeddings, output_weights, first_tokens):
        def extend_beams(beams, _):
            scores, tokens = beams
            candidates = scores[..., None] + jax.nn.log_softmax(embeddings[tokens] @ output_weights)
            scores, indices = lax.top_k(candidates.reshape(len(scores), -1), beam_count)
            parents, tokens = jnp.divmod(indices, vocabulary_size)
            return (scores, tokens), (parents, tokens)

        return lax.scan(extend_beams, (jnp.zeros(first_tokens.shape), first_tokens), length=8)

    first_tokens = rng.integers(vocabulary_size, size=(sizes.sample_count(16), beam_count))
    params = rng.normal(size=(vocabulary_size, 16)), rng.normal(size=(16, vocabulary_size))
    return decode_sequences, (*params, first_tokens)


def build_expert_routing(rng: np.random.Generator, sizes: SizeSampler) -> Workload:
    """Each token goes to 4 of 64 experts of limited capacity. The experts' own layers are not included."""
    token_count, expert_count, choice_count, width = sizes.sample_count(32_768), 64, 4, 32
    capacity = 5 * token_count * choice_count // (4 * expert_count) + 1

    def dispatch_tokens(tokens, router):
        top_logits, experts = lax.top_k(tokens @ router, choice_count)
        experts = experts.ravel()
        order = jnp.argsort(experts)
        counts = jnp.bincount(experts, length=expert_count)
        slots = jnp.arange(len(order)) - (jnp.cumsum(counts) - counts)[experts[order]]
        buffers = jnp.zeros((expert_count, capacity, width))
        buffers = buffers.at[experts[order], slots].set(tokens[order // choice_count], mode="drop")
        return buffers, jax.nn.softmax(top_logits), jnp.argsort(order), counts

    return dispatch_tokens, (rng.normal(size=(token_count, width)), sample_weights(rng, width, expert_count))


def build_voxel_downsampling(rng: np.random.Generator, sizes: SizeSampler) -> Workload:
    """The centroid and surface normal of each occupied voxel of a scanned terrain."""
    point_count = sizes.sample_count(300_000)
    max_voxel_count = point_count // 5

    def downsample_points(points):
        cells = jnp.floor(points).astype(jnp.int32)
        cell_ids = (cells[:, 0] * 1024 + cells[:, 1]) * 1024 + cells[:, 2]
        _, voxels, counts = jnp.unique(cell_ids, return_inverse=True, return_counts=True, size=max_voxel_count)
        centroids = jax.ops.segment_sum(points, voxels, max_voxel_count) / jnp.maximum(counts, 1)[:, None]
        offsets = points - centroids[voxels]
        scatter_matrices = jax.ops.segment_sum(offsets[:, :, None] * offsets[:, None, :], voxels, max_voxel_count)
        normals = jnp.linalg.eigh(scatter_matrices).eigenvectors[..., 0]
        return centroids, jnp.where(counts[:, None] >= 4, normals * jnp.sign(normals[:, 2:]), 0), counts

    x, y = rng.uniform(0, (point_count / 12) ** 0.5, (2, point_count))
    z = 8 + 3 * np.sin(x / 9) * np.cos(y / 7) + rng.normal(0, 0.02, point_count)
    return downsample_points, (np.stack([x, y, z], axis=1),)


def build_material_point_step(rng: np.random.Generator, sizes: SizeSampler) -> Workload:
    """A step of the material point method for snow: plasticity by `svd`, then transfers to the grid and back."""
    grid_size, dt, shear_modulus, bulk_modulus = 32, 1e-3, 400, 300
    stencil = np.indices((3, 3, 3)).reshape(3, -1).T

    def advance_particles(positions, velocities, affine_velocities, deformations):
        u, stretches, vh = jnp.linalg.svd((jnp.eye(3) + dt * affine_velocities) @ deformations)
        stretches = jnp.clip(stretches, 0.975, 1.0075)
        deformations, volumes = (u * stretches[:, None]) @ vh, stretches.prod(axis=1)[:, None, None]
        stresses = 2 * shear_modulus * (deformations - u @ vh) @ deformations.mT
        stresses += bulk_modulus * volumes * (volumes - 1) * jnp.eye(3)

        nodes = jnp.floor(positions - 0.5).astype(jnp.int32)[:, None] + stencil
        offsets = nodes - positions[:, None]
        distances = jnp.abs(offsets)
        weights = jnp.where(distances < 0.5, 0.75 - distances**2, (1.5 - distances) ** 2 / 2).prod(axis=2)
        node_ids = nodes @ np.array([grid_size**2, grid_size, 1])
        momenta = velocities[:, None] + jnp.einsum("pij,pnj->pni", affine_velocities - 4 * dt * stresses, offsets)
        grid_masses = jnp.zeros(grid_size**3).at[node_ids].add(weights)
        grid_momenta = jnp.zeros((grid_size**3, 3)).at[node_ids].add(weights[..., None] * momenta)

        grid_velocities = grid_momenta / jnp.maximum(grid_masses, 1e-9)[:, None] + dt * jnp.array([0, 0, -9.8])
        weighted_velocities = weights[..., None] * grid_velocities[node_ids]
        velocities = weighted_velocities.sum(axis=1)
        affine_velocities = 4 * jnp.einsum("pni,pnj->pij", weighted_velocities, offsets)
        return positions + dt * velocities, velocities, affine_velocities, deformations

    count = sizes.sample_count(30_000)
    state = rng.uniform(8, 24, (count, 3)), rng.normal(size=(count, 3)), rng.normal(size=(count, 3, 3))
    return advance_particles, (*state, np.eye(3) + rng.normal(0, 0.02, (count, 3, 3)))


def build_gaussian_mixture_step(rng: np.random.Generator, sizes: SizeSampler) -> Workload:
    """An EM step with 16 full-covariance components in four dimensions."""

    def update_mixture(points, log_weights, means, covariances):
        log_densities = jax.vmap(multivariate_normal.logpdf, (None, 0, 0))(points, means, covariances)
        responsibilities = jax.nn.softmax(log_weights[:, None] + log_densities, axis=0)
        totals = responsibilities.sum(axis=1)
        means = responsibilities @ points / totals[:, None]
        offsets = points - means[:, None]
        covariances = jnp.einsum("kn,kni,knj->kij", responsibilities, offsets, offsets) / totals[:, None, None]
        return jnp.log(totals / len(points)), means, covariances

    means, point_count = rng.normal(0, 3, (16, 4)), sizes.sample_count(50_000)
    points = means[np.arange(point_count) % 16] + rng.normal(size=(point_count, 4))
    return update_mixture, (points, np.zeros(16), means, np.tile(np.eye(4), (16, 1, 1)))


def build_gaussian_processes(rng: np.random.Generator, sizes: SizeSampler) -> Workload:
    """The gradient of the marginal likelihood of many independent regressions, each on 16 points."""

    def compute_loss(log_params, x, y):
        amplitude, length_scale, noise = jnp.exp(log_params)
        covariance = amplitude * jnp.exp(-0.5 * ((x[:, None] - x) / length_scale) ** 2) + noise * jnp.eye(len(x))
        factor = jnp.linalg.cholesky(covariance)
        return 0.5 * y @ cho_solve((factor, True), y) + jnp.log(jnp.diag(factor)).sum()

    x = rng.uniform(0, 8, (sizes.sample_count(4000), 16))
    arguments = rng.normal([0, 0, -2], 0.2, (len(x), 3)), x, np.sin(x) + rng.normal(0, 0.3, x.shape)
    return jax.vmap(jax.value_and_grad(compute_loss)), arguments


def build_local_regressions(rng: np.random.Generator, sizes: SizeSampler) -> Workload:
    """Many least-squares fits of 4 coefficients to 12 points, by `qr`."""

    def fit_coefficients(features, targets):
        q, r = jnp.linalg.qr(features)
        return solve_triangular(r, q.T @ targets)

    count = sizes.sample_count(20_000)
    return jax.vmap(fit_coefficients), (rng.normal(size=(count, 12, 4)), rng.normal(size=(count, 12)))


def build_monte_carlo_paths(rng: np.random.Generator, sizes: SizeSampler) -> Workload:
    """The price and the 99% payoff quantile of an Asian option, from a year of daily geometric Brownian motion."""
    path_count, step_count = sizes.sample_count(20_000), 252

    def price_option(key, rate, volatility):
        dt = 1 / step_count
        shocks = jax.random.normal(key, (path_count, step_count))
        prices = 100 * jnp.exp(jnp.cumsum((rate - volatility**2 / 2) * dt + volatility * dt**0.5 * shocks, axis=1))
        payoffs = jnp.exp(-rate) * jnp.maximum(prices.mean(axis=1) - 100, 0)
        return payoffs.mean(), jnp.quantile(payoffs, 0.99)

    return price_option, (sample_key(rng), 0.03, 0.2)


def build_ranking_metrics(rng: np.random.Generator, sizes: SizeSampler) -> Workload:
    """NDCG at 10 and average precision, for queries with 500 candidates each."""

    def evaluate_query(scores, relevances):
        ranked_relevances = relevances[jnp.argsort(-scores)]
        discounts = 1 / jnp.log2(jnp.arange(10) + 2.0)
        ndcg = (2 ** ranked_relevances[:10] - 1) @ discounts / ((2 ** lax.top_k(relevances, 10)[0] - 1) @ discounts)
        is_relevant = ranked_relevances > 0
        precisions = jnp.cumsum(is_relevant) / jnp.arange(1, len(scores) + 1)
        return ndcg, precisions.mean(where=is_relevant)

    relevances = rng.binomial(4, 0.05, (sizes.sample_count(2000), 500)).astype(np.float32)
    return jax.vmap(evaluate_query), (relevances + rng.normal(size=relevances.shape), relevances)


def build_transformer_step(rng: np.random.Generator, sizes: SizeSampler) -> Workload:
    """The loss and gradient of a two-layer causal transformer with dropout, on sequences of 128 tokens."""
    width, head_count, vocabulary_size = 128, 4, 1000

    def apply_dropout(key, x):
        return jnp.where(jax.random.bernoulli(key, 0.9, x.shape), x / 0.9, 0)

    def compute_loss(params, key, tokens):
        x = params["embedding"][tokens[:, :-1]]
        for layer in params["layers"]:
            key, attention_key, mlp_key = jax.random.split(key, 3)
            qkv = (jax.nn.standardize(x) @ layer["qkv"]).reshape(*x.shape[:2], 3 * head_count, -1)
            attended = jax.nn.dot_product_attention(*jnp.split(qkv, 3, axis=2), is_causal=True)
            x += apply_dropout(attention_key, attended.reshape(x.shape) @ layer["output"])
            x += apply_dropout(mlp_key, jax.nn.gelu(jax.nn.standardize(x) @ layer["up"]) @ layer["down"])
        log_probabilities = jax.nn.log_softmax(jax.nn.standardize(x) @ params["embedding"].T)
        return -jnp.take_along_axis(log_probabilities, tokens[:, 1:, None], axis=2).mean()

    shapes = {"qkv": (width, 3 * width), "output": (width, width), "up": (width, 4 * width), "down": (4 * width, width)}
    layers = [{name: sample_weights(rng, *shape) for name, shape in shapes.items()} for _ in range(2)]
    params = {"embedding": sample_weights(rng, vocabulary_size, width), "layers": layers}
    tokens = rng.integers(vocabulary_size, size=(sizes.sample_count(16), 129))
    return jax.value_and_grad(compute_loss), (params, sample_key(rng), tokens)


def build_ode_ensemble(rng: np.random.Generator, sizes: SizeSampler) -> Workload:
    """500 Runge-Kutta steps of many Van der Pol oscillators."""
    dt = 0.01

    def integrate_oscillators(state, damping):
        def compute_slope(state):
            position, velocity = state
            return jnp.stack([velocity, damping * (1 - position**2) * velocity - position])

        def advance_state(state, _):
            k1 = compute_slope(state)
            k2 = compute_slope(state + dt / 2 * k1)
            k3 = compute_slope(state + dt / 2 * k2)
            k4 = compute_slope(state + dt * k3)
            return state + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4), None

        return lax.scan(advance_state, state, length=500)[0]

    count = sizes.sample_count(10_000)
    return integrate_oscillators, (rng.normal(size=(2, count)), rng.uniform(0.5, 2, count))


def build_single_kalman_filter(rng: np.random.Generator, sizes: SizeSampler) -> Workload:
    """A long series through one filter with four states: there is no batch to vectorize."""

    def filter_series(transition, emission, observations):
        def update_estimate(estimate, observation):
            mean, covariance = estimate
            mean, covariance = transition @ mean, transition @ covariance @ transition.T + 0.01 * jnp.eye(4)
            innovation_covariance = emission @ covariance @ emission.T + 0.25 * jnp.eye(2)
            gain = jnp.linalg.solve(innovation_covariance, emission @ covariance).T
            mean += gain @ (observation - emission @ mean)
            return (mean, covariance - gain @ innovation_covariance @ gain.T), mean

        return lax.scan(update_estimate, (jnp.zeros(4), jnp.eye(4)), observations)[1]

    return filter_series, (TRANSITION, EMISSION, sample_tracks(rng, 1, sizes.sample_count(10_000))[0])


PROGRAMS = [
    Program("top-p sampling", Kind.COVERED, build_top_p_sampling),
    Program("beam search", Kind.COVERED, build_beam_search),
    Program("expert routing", Kind.COVERED, build_expert_routing),
    # The normal of a voxel whose points are nearly collinear is ill-conditioned.
    Program(
        "voxel downsampling with normals",
        Kind.COVERED,
        build_voxel_downsampling,
        tolerance=1e-3,
        max_mismatch_fraction=1e-3,
    ),
    Program("material point step", Kind.COVERED, build_material_point_step, tolerance=1e-3),
    Program("Gaussian process gradients", Kind.COVERED, build_gaussian_processes, tolerance=1e-3),
    Program("local regressions by qr", Kind.COVERED, build_local_regressions),
    Program("Monte Carlo option price", Kind.COVERED, build_monte_carlo_paths),
    Program("ranking metrics", Kind.COVERED, build_ranking_metrics),
    # There are only 16 matrices, so reductions over the points take most of the time.
    Program("Gaussian mixture EM step", Kind.OTHER, build_gaussian_mixture_step),
    Program("transformer gradient with dropout", Kind.OTHER, build_transformer_step),
    Program("ODE ensemble", Kind.OTHER, build_ode_ensemble),
    Program("one Kalman filter, long series", Kind.OTHER, build_single_kalman_filter),
]
