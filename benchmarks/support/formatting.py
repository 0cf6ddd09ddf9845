"""Numbers and targets as table cells."""


def format_number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def format_targets(target: float | None, stock_target: float | None) -> str:
    targets = [f"{ratio:g}{suffix}" for ratio, suffix in ((target, ""), (stock_target, " to JAX")) if ratio]
    return ", ".join(targets) or "memory-bound"
