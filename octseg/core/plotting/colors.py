"""The color palette for classes and curves."""

# The Okabe-Ito palette, then colors from Tol's. Both are distinguishable under common color vision deficiencies.
COLORS = ("#e69f00", "#56b4e9", "#009e73", "#cc79a7", "#0072b2", "#f0e442", "#d55e00", "#332288", "#99ddff", "#882255")


def get_color(index: int) -> str:
    """Return the color at `index`, cycling through `COLORS`."""
    return COLORS[index % len(COLORS)]
