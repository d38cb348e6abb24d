from octseg.core.report.gallery import select_examples


def test_select_examples_ranks_scans_with_defined_dice():
    assert select_examples([0.5, None, 0.9, 0.1]) == {3: "Worst", 0: "Median", 2: "Best"}
    assert list(select_examples([0.6, 0.5, 0.4, 0.3, 0.2, 0.1])) == [5, 4, 3, 2, 1, 0]
    assert select_examples([None, None]) == {0: "Example"}
