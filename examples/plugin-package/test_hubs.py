from harness.testing import AttackSuite


class TestHubs(AttackSuite):
    plugin = "hubs"
