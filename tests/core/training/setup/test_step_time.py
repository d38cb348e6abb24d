from octseg.core.training.setup.step_time import StepTime


def test_step_count_includes_caching_time_of_sampled_scans_only():
    small_pool = StepTime(step_seconds=1, caching_seconds_per_step=1, total_caching_seconds=100)
    large_pool = StepTime(step_seconds=1, caching_seconds_per_step=1, total_caching_seconds=10**6)
    assert small_pool.estimate_step_count(1000) == 900
    assert large_pool.estimate_step_count(1000) == 500
