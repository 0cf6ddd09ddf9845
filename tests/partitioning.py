"""A check that a partitioned program keeps its arrays partitioned."""

import re


def run_without_gathering(jitted, *args, global_shape):
    """Run `jitted`, whose program must move no shard between devices and hold no array of `global_shape`."""
    program = jitted.lower(*args).compile()
    shape_pattern = re.escape(f"[{','.join(map(str, global_shape))}]")
    assert not re.search(f"all-gather|all-to-all|collective-permute|{shape_pattern}", program.as_text())
    return program(*args)
