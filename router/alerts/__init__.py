"""Delivering alerts. Deciding that one is due is `booking`'s job."""

from router.alerts.courier import Courier

__all__ = ["Courier"]
