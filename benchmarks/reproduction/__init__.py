"""The parts of paper.py: its protocol, the baselines, our methods and the report."""
