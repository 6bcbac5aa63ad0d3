"""ghattack report"""


def report() -> None:
    """Write a run's tables and figures as one offline HTML page."""
