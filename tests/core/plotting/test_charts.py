import numpy as np

from octseg.core.plotting.charts import MAX_POINTS, Axis, Chart, Line


def test_downsampling_preserves_endpoints():
    line = Line("loss", np.arange(100_001), np.linspace(1, 0, 100_001))
    chart = Chart("Losses", Axis("Step", 0, 100_000), Axis("Loss"), [line])
    (left, right, top, bottom), points = chart.plot_bounds, chart.to_svg_points(line)
    assert (len(points), points[0], points[-1]) == (MAX_POINTS, (left, top), (right, bottom))
