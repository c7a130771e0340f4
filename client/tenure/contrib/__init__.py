"""Tenure under other frameworks. Each needs its extra, and uses only what `tenure` exports."""
