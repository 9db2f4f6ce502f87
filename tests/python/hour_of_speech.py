"""The start of the programs that check the memory of alignment and decoding on an hour of frames."""

# Indented like the text that the tests add to it. `path` has each label of `target` on one frame of `starts`.
PLANTED_HOUR = """
        import re, numpy as np, sternway as sw
        def megabytes(field):
            return int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1000
        random = np.random.default_rng(0)
        target = np.cumsum(random.integers(1, 31, 54_000)) % 31 + 1
        starts = np.sort(random.choice(180_000, 54_000, replace=False))
        path = np.zeros(180_000, np.int64)
        path[starts] = target
"""
