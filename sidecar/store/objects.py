"""The former name of `segments.logs_below`."""

from sidecar.store.segments import logs_below as places_below

__all__ = ["places_below"]
