"""oracle-sidecar. The public Python names are those of `sidecar.client` and `sidecar.testing`; the rest is internal."""

__version__ = "0.1.0"
