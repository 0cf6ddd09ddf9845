"""Programs that an installed Paddle saves, against its own results."""

import jax
import pytest
from paddle_programs import PROGRAMS, save_program

from jaxops import paddle as mapper
from jaxops.testing import assert_same

pytestmark = [pytest.mark.live, pytest.mark.filterwarnings("ignore")]


@pytest.mark.parametrize("name", PROGRAMS)
def test_freshly_saved_program(name, tmp_path):
    inputs, expected = save_program(name, tmp_path / name)
    program = mapper.load(tmp_path)
    outputs = jax.jit(lambda params: program.apply(params, *inputs, key=jax.random.key(0)))(program.params)
    assert_same(jax.tree.leaves(outputs), expected, {"float32": 1e-4})
