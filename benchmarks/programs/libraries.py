"""Programs that call an unmodified library. Each imports its library when it is built."""

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.programs.data import EMISSION, TRANSITION, sample_key, sample_tracks, sample_weights
from benchmarks.programs.program import Kind, Program, Workload
from benchmarks.support.row import SizeSampler


def _make_tracking_model(log_variances):
    from dynamax.linear_gaussian_ssm.inference import make_lgssm_params

    process_variance, sensor_variance = jnp.exp(log_variances)
    return make_lgssm_params(
        initial_mean=jnp.zeros(4),
        initial_cov=jnp.eye(4),
        dynamics_weights=jnp.asarray(TRANSITION),
        dynamics_cov=process_variance * jnp.eye(4),
        emissions_weights=jnp.asarray(EMISSION),
        emissions_cov=sensor_variance * jnp.eye(2),
    )


def _sample_tracking_arguments(rng: np.random.Generator, sizes: SizeSampler) -> tuple[np.ndarray, np.ndarray]:
    """Each series has its own noise. With shared parameters `vmap` would compute the covariances only once."""
    series_count = sizes.sample_count(2000)
    return rng.normal([-4, -1], 0.5, (series_count, 2)), sample_tracks(rng, series_count, 30)


def build_kalman_smoother(rng: np.random.Generator, sizes: SizeSampler) -> Workload:
    from dynamax.linear_gaussian_ssm import lgssm_smoother

    def smooth_series(log_variances, emissions):
        return lgssm_smoother(_make_tracking_model(log_variances), emissions)

    return jax.vmap(smooth_series), _sample_tracking_arguments(rng, sizes)


def build_kalman_gradient(rng: np.random.Generator, sizes: SizeSampler) -> Workload:
    from dynamax.linear_gaussian_ssm import lgssm_filter

    def compute_log_likelihood(log_variances, emissions):
        return lgssm_filter(_make_tracking_model(log_variances), emissions).marginal_loglik

    return jax.vmap(jax.value_and_grad(compute_log_likelihood)), _sample_tracking_arguments(rng, sizes)


def build_multivariate_normal_gradient(rng: np.random.Generator, sizes: SizeSampler) -> Workload:
    from numpyro.distributions import MultivariateNormal

    def compute_log_density(params, observations):
        covariances = params["factors"] @ params["factors"].mT + jnp.eye(5)
        return MultivariateNormal(params["means"], covariances).log_prob(observations).mean()

    count = sizes.sample_count(20_000)
    params = {"means": rng.normal(size=(count, 5)), "factors": sample_weights(rng, count, 5, 5)}
    return jax.value_and_grad(compute_log_density), (params, rng.normal(size=(count, 5)))


def build_smc_step(rng: np.random.Generator, sizes: SizeSampler) -> Workload:
    """Two tempering steps of Bayesian logistic regression. Each resamples, then moves every particle by HMC."""
    import blackjax

    feature_count = 8
    features = rng.normal(size=(100, feature_count))
    signs = np.sign(features @ rng.normal(size=feature_count) + rng.logistic(size=100))

    def advance_particles(key, particles, features, signs):
        hmc_params = {"step_size": 0.1, "inverse_mass_matrix": jnp.ones(feature_count), "num_integration_steps": 5}
        smc = blackjax.tempered_smc(
            lambda weights: jax.scipy.stats.norm.logpdf(weights).sum(),
            lambda weights: jax.nn.log_sigmoid(signs * (features @ weights)).sum(),
            blackjax.hmc.build_kernel(),
            blackjax.hmc.init,
            blackjax.smc.extend_params(hmc_params),
            blackjax.smc.resampling.systematic,
            num_mcmc_steps=2,
        )
        first_key, second_key = jax.random.split(key)
        state, _ = smc.step(first_key, smc.init(particles), 0.02)
        state, info = smc.step(second_key, state, 0.05)
        return state.particles, state.weights, info.ancestors, info.log_likelihood_increment

    particles = rng.normal(size=(sizes.sample_count(5000), feature_count))
    return advance_particles, (sample_key(rng), particles, features, signs)


def build_graph_attention_gradient(rng: np.random.Generator, sizes: SizeSampler) -> Workload:
    import jraph

    head_count, head_width, node_count = 4, 8, sizes.sample_count(20_000)

    def compute_loss(params, graph, labels):
        layer = jraph.GAT(
            lambda nodes: (nodes @ params["query"]).reshape(-1, head_count, head_width),
            lambda sent, received, _: jax.nn.leaky_relu(jnp.concatenate([sent, received], -1) @ params["attention"]),
        )
        log_probabilities = jax.nn.log_softmax(layer(graph).nodes @ params["output"])
        return -jnp.take_along_axis(log_probabilities, labels[:, None], axis=1).mean()

    self_edges = np.tile(np.arange(node_count), (2, 1))
    senders, receivers = np.hstack([self_edges, rng.integers(node_count, size=(2, 9 * node_count))])
    graph = jraph.GraphsTuple(
        nodes=rng.normal(size=(node_count, 32)),
        edges=None,
        senders=senders,
        receivers=receivers,
        globals=None,
        n_node=np.array([node_count]),
        n_edge=np.array([len(senders)]),
    )
    params = {
        "query": sample_weights(rng, 32, head_count * head_width),
        "attention": sample_weights(rng, 2 * head_width, 1),
        "output": sample_weights(rng, head_count * head_width, 7),
    }
    return jax.value_and_grad(compute_loss), (params, graph, rng.integers(7, size=node_count))


def build_mobilenet_step(rng: np.random.Generator, sizes: SizeSampler) -> Workload:
    """The inverted residual block of MobileNetV2's 28 x 28 stage. The gradient is returned for the comparison."""
    import flax.linen as nn

    class InvertedResidual(nn.Module):
        @nn.compact
        def __call__(self, x):
            y = nn.relu6(nn.BatchNorm(False)(nn.Conv(192, (1, 1), use_bias=False)(x)))
            y = nn.relu6(nn.BatchNorm(False)(nn.Conv(192, (3, 3), feature_group_count=192, use_bias=False)(y)))
            return x + nn.BatchNorm(False)(nn.Conv(32, (1, 1), use_bias=False)(y))

    model = InvertedResidual()

    def train_step(variables, images, targets):
        def compute_loss(params):
            outputs, state = model.apply({**variables, "params": params}, images, mutable="batch_stats")
            return jnp.mean((outputs - targets) ** 2), state

        (loss, state), gradient = jax.value_and_grad(compute_loss, has_aux=True)(variables["params"])
        params = jax.tree.map(lambda param, slope: param - 0.1 * slope, variables["params"], gradient)
        return loss, {**state, "params": params}, gradient

    images, targets = rng.standard_normal((2, sizes.sample_count(8), 28, 28, 32), np.float32)
    variables = jax.jit(model.init)(sample_key(rng), images)
    # With the initial biases of 0, the gradient of the first scale cancels to little more than rounding error.
    variables["params"] = jax.tree.map(lambda param: param + rng.normal(0, 0.1, param.shape), variables["params"])
    return train_step, (variables, images, targets)


PROGRAMS = [
    Program("dynamax: Kalman smoother", Kind.COVERED, build_kalman_smoother, "dynamax", tolerance=1e-3),
    Program("dynamax: likelihood gradient", Kind.COVERED, build_kalman_gradient, "dynamax", tolerance=1e-3),
    Program("numpyro: MultivariateNormal gradient", Kind.COVERED, build_multivariate_normal_gradient, "numpyro"),
    # A pre-activation within rounding of 0 or 6 changes the gradients of its channel.
    Program(
        "flax: MobileNet block, training step",
        Kind.COVERED,
        build_mobilenet_step,
        "flax",
        tolerance=1e-3,
        max_mismatch_fraction=0.02,
    ),
    # Rounding in the weights' prefix sum gives a few particles an adjacent ancestor, which changes the normalizer.
    Program(
        "blackjax: tempered SMC", Kind.OTHER, build_smc_step, "blackjax", tolerance=2e-3, max_mismatch_fraction=0.01
    ),
    # Gathers and elementwise work take most of the time, not the segment sums.
    Program("jraph: graph attention gradient", Kind.OTHER, build_graph_attention_gradient, "jraph", tolerance=1e-3),
]
