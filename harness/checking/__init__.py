"""The regression gate: run a baseline's grid again, and judge what moved."""
