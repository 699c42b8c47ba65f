"""A store's rows and ids: as snapshots in memory, and as commits in a folder."""
